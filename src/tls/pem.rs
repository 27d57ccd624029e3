//! Certificates and keys from files.

use std::path::Path;
use std::{fs, io};

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::invalid;
use crate::error::context;

pub(super) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    read(path, "certificate", |text| {
        let all: Vec<_> = CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>()?;
        if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }
    })
}

pub(super) fn key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    read(path, "private key without a password", PrivateKeyDer::from_pem_slice)
}

fn read<T>(
    path: &Path,
    wanted: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, pem::Error>,
) -> io::Result<T> {
    let parse = |bytes: Vec<u8>| {
        parse(encoding_rs::UTF_8.decode(&bytes).0.as_bytes()).map_err(|error| match error {
            pem::Error::NoItemsFound => invalid(format!("it holds no {wanted} in PEM form")),
            error => invalid(format!("its PEM is damaged: {error}")),
        })
    };
    fs::read(path).and_then(parse).map_err(|error| context(path.display(), error))
}
