//! The hashes that a client may state of an upload's body.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::HeaderMap;
use sha2::digest::DynDigest;

/// These hold lists of `algorithm=base64`, from RFC 9530 and its forerunner.
const LISTS: [&str; 3] = ["content-digest", "repr-digest", "digest"];

/// At most one for each algorithm.
#[derive(Default)]
pub(super) struct Digests(Vec<Stated>);

struct Stated {
    algorithm: String,
    hasher: Box<dyn DynDigest + Send + Sync>,
    expected: Vec<u8>,
}

impl Digests {
    /// It is an error if the client states hashes, and the store knows none of their algorithms.
    pub(super) fn of(headers: &HeaderMap) -> io::Result<Self> {
        let (mut digests, mut has_unknown) = (Self::default(), false);
        for (name, value) in headers {
            let text = || value.to_str().unwrap_or_default();
            if name == "content-md5" {
                digests.add("md5", text())?;
            } else if LISTS.contains(&name.as_str()) {
                for item in text().split(',') {
                    let (algorithm, hash) = item.split_once('=').unwrap_or((item, ""));
                    has_unknown |= !digests.add(&algorithm.trim().to_ascii_lowercase(), hash)?;
                }
            }
        }
        if has_unknown && digests.0.is_empty() {
            return Err(invalid("a digest must be `md5`, `sha`, `sha-256` or `sha-512`"));
        }
        Ok(digests)
    }

    /// Says whether it knows the algorithm.
    fn add(&mut self, algorithm: &str, hash: &str) -> io::Result<bool> {
        let hasher: Box<dyn DynDigest + Send + Sync> = match algorithm {
            "md5" => Box::new(md5::Md5::default()),
            "sha" => Box::new(sha1::Sha1::default()),
            "sha-256" => Box::new(sha2::Sha256::default()),
            "sha-512" => Box::new(sha2::Sha512::default()),
            _ => return Ok(false),
        };
        let Ok(expected) = BASE64.decode(hash.trim().trim_matches(':')) else {
            return Err(invalid(format!("the `{algorithm}` digest is not base64")));
        };
        match self.0.iter().find(|stated| stated.algorithm == algorithm) {
            Some(stated) if stated.expected != expected => return Err(mismatch(algorithm)),
            Some(_) => {}
            None => self.0.push(Stated { algorithm: algorithm.into(), hasher, expected }),
        }
        Ok(true)
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        for stated in &mut self.0 {
            stated.hasher.update(bytes);
        }
    }

    pub(super) fn check(self) -> io::Result<()> {
        for Stated { algorithm, hasher, expected } in self.0 {
            if *hasher.finalize() != *expected {
                return Err(mismatch(&algorithm));
            }
        }
        Ok(())
    }
}

fn mismatch(algorithm: &str) -> io::Error {
    invalid(format!("the body does not have the `{algorithm}` digest that the header states"))
}

fn invalid(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why.into())
}
