//! Certificates and keys from files.

use std::path::Path;
use std::{fs, io};

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{advice, invalid, provider};
use crate::error::context;

/// What a file should hold, and how to get that from what people often have instead.
const CERTIFICATE: &str = "certificate in PEM form (`openssl x509 -inform DER` converts DER, and `openssl pkcs12` a .p12)";
const KEY: &str =
    "private key without a password in PEM form (`openssl pkey` removes one, and converts DER)";

/// A chain, with the key of its first certificate.
pub(super) fn certified_key(chain: &Path, key: &Path) -> io::Result<CertifiedKey> {
    let (certificates, private) =
        (certificates(chain)?, read(key, KEY, PrivateKeyDer::from_pem_slice)?);
    CertifiedKey::from_der(certificates, private, &provider()).map_err(|error| {
        // A key that ring declines comes as a `General` error.
        let remedy = advice::remedy(&error).unwrap_or(
            "both must be whole, and the key RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519",
        );
        invalid(format!("cannot use {} with {}: {error}: {remedy}", key.display(), chain.display()))
    })
}

pub(super) fn authorities(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| context(path.display(), invalid(error)))?;
    }
    Ok(roots)
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    read(path, CERTIFICATE, |text| {
        let all: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }
    })
}

fn read<T>(
    path: &Path,
    wanted: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> io::Result<T> {
    let parse = |bytes: Vec<u8>| {
        parse(encoding_rs::UTF_8.decode(&bytes).0.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => invalid(format!("it holds no {wanted}")),
            error => invalid(format!("its PEM is damaged: {error}")),
        })
    };
    fs::read(path).and_then(parse).map_err(|error| context(path.display(), error))
}
