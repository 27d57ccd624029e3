//! An authority, and its certificate for this machine, as PEM files.

use std::fs;
use std::path::PathBuf;

use overspill::tls::{Acceptor, Connector};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Certs(tempfile::TempDir, CertifiedIssuer<'static, KeyPair>);

impl Certs {
    pub fn new() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let certs = Self(tempfile::tempdir().unwrap(), authority);
        fs::write(certs.path("ca"), certs.1.pem()).unwrap();
        certs.issue(
            "cert",
            "key",
            CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap(),
        );
        certs
    }

    /// Signs a certificate for a new key, and writes the two to the files of these names.
    pub fn issue(&self, cert: &str, key: &str, params: CertificateParams) {
        let pair = KeyPair::generate().unwrap();
        fs::write(self.path(cert), params.signed_by(&pair, &self.1).unwrap().pem()).unwrap();
        fs::write(self.path(key), pair.serialize_pem()).unwrap();
    }

    /// `ca`, `cert`, `key`, or a name that was given to [`issue`](Self::issue).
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
