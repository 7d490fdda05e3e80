//! The certificate that the broker serves HTTPS with. Its files are read again as connections come, so a renewal needs
//! no restart and no signal.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(crate) fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let files = Files { certificate: certificate.to_owned(), key: key.to_owned() };
    let current = Current { served: Arc::new(files.read()?), read_at: Instant::now(), problem: None };
    let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Renewing { files, current: Mutex::new(current) }));
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

#[derive(Debug)]
struct Renewing {
    files: Files,
    current: Mutex<Current>,
}

#[derive(Debug)]
struct Current {
    served: Arc<CertifiedKey>,
    read_at: Instant,
    /// What was wrong with the files then, which has been logged.
    problem: Option<String>,
}

impl Files {
    fn read(&self) -> Result<CertifiedKey> {
        let certificate = self.certificate.display();
        let chain: Vec<_> = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect)
            .with_context(|| format!("tls_cert: cannot read {certificate}"))?;
        ensure!(!chain.is_empty(), "tls_cert: {certificate} holds no certificate in PEM");
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("tls_key: {} must hold a PEM key without a password", self.key.display()))?;
        CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .context("tls_cert must begin with a certificate of version 3 for tls_key")
    }
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut current = self.current.lock();
        if current.read_at.elapsed() >= READ_AGAIN_AFTER {
            current.take_up(self.files.read());
        }
        Some(current.served.clone())
    }
}

impl Current {
    /// A renewal writes one file after the other, so for a moment they may not match.
    fn take_up(&mut self, read: Result<CertifiedKey>) {
        self.read_at = Instant::now();
        let problem = read.as_ref().err().map(|error| format!("{error:#}"));
        match read {
            Ok(renewed) if renewed.cert != self.served.cert => {
                tracing::info!("serving the renewed certificate");
                self.served = Arc::new(renewed);
            }
            Err(_) if problem != self.problem => {
                tracing::warn!(error = problem, "still serving the earlier certificate")
            }
            Ok(_) | Err(_) => {}
        }
        self.problem = problem;
    }
}
