//! An authority, and its certificate for this machine, as PEM files.

use std::fs;
use std::path::PathBuf;

use overspill::tls::{Acceptor, Connector};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Certs(tempfile::TempDir);

impl Certs {
    pub fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (names, key) = (["localhost".into(), "127.0.0.1".into()], KeyPair::generate().unwrap());
        let cert = CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
        let certs = Self(tempfile::tempdir().unwrap());
        for (name, pem) in
            [("ca", authority.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())]
        {
            fs::write(certs.path(name), pem).unwrap();
        }
        certs
    }

    /// `ca`, `cert` or `key`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.pem"))
    }

    pub fn acceptor(&self) -> Acceptor {
        Acceptor::from_pem_files(self.path("cert"), self.path("key")).unwrap()
    }

    pub fn connector(&self) -> Connector {
        Connector::from_pem_file(self.path("ca")).unwrap()
    }
}
