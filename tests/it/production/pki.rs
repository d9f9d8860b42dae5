//! Certificates for tests.

use std::{fs, path::PathBuf};

use finalgate::client::Security;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "a test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, dir: tempfile::tempdir().unwrap() };
        fs::write(authority.file(), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn file(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    /// The files of a certificate and its key. `name` is a URI, a host's name or an address.
    pub fn issue(&self, name: &str) -> [PathBuf; 2] {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.subject_alt_names = match name.contains("://") {
            true => vec![SanType::URI(name.try_into().unwrap())],
            false => CertificateParams::new([name.to_owned()]).unwrap().subject_alt_names,
        };
        let texts = [params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem()];
        texts.map(|text| {
            let file = self.dir.path().join(finalgate::client::request_id());
            fs::write(&file, text).unwrap();
            file
        })
    }

    /// The flags of a server on loopback.
    pub fn server_flags(&self) -> String {
        let [cert, key] = self.issue("127.0.0.1");
        format!("--tls-cert {} --tls-key {}", cert.display(), key.display())
    }

    /// A client that trusts this authority.
    pub fn trusted(&self) -> Security {
        Security { ca_file: Some(self.file()), ..Security::default() }
    }
}

pub fn showing([cert, key]: [PathBuf; 2], security: Security) -> Security {
    Security { cert_file: Some(cert), key_file: Some(key), ..security }
}
