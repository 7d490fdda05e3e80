//! Turns a connection URL into the driver's settings, with libpq's meaning of `sslmode`.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::{Config, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::with_causes;
use crate::{Error, Result};

pub(crate) fn settings(url: &str) -> Result<(Config, MakeRustlsConnect)> {
    // No message repeats the URL, which may hold a password.
    let invalid = |cause: String| Error::Setup(format!("the database URL is not valid: {cause}"));
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(invalid("it must start with postgres://".to_owned()));
    }
    let credentials = url.find('@').unwrap_or(0);
    let (base, query) = url[credentials..].find('?').map_or((url, ""), |at| url.split_at(credentials + at));
    let (mut mode, mut root, mut others) = ("prefer", None, Vec::new());
    for pair in query.split(['?', '&']).filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", value)) => mode = value,
            Some(("sslrootcert", value)) => root = Some(percent_decode_str(value).decode_utf8_lossy()),
            _ => others.push(pair),
        }
    }
    let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|e| invalid(with_causes(&e)))?;
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err(invalid("sslmode must be disable, prefer, require, verify-ca or verify-full".to_owned())),
    });
    if config.get_application_name().is_none() {
        config.application_name("freshq");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(3));
    }
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }

    let roots = match root.as_deref() {
        Some(source) => Some(read_roots(source)?),
        None if mode.starts_with("verify") => {
            return Err(invalid(format!("sslmode={mode} needs sslrootcert=FILE or sslrootcert=system")));
        }
        None => None,
    };
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    // Anyone can get a certificate from a public authority, so its name must be checked.
    let check_name = mode == "verify-full" || root.as_deref() == Some("system");
    let verifier = Verifier { roots, check_name, algorithms: provider.signature_verification_algorithms };
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Setup(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok((config, MakeRustlsConnect::new(tls)))
}

fn read_roots(source: &str) -> Result<RootCertStore> {
    let certificates = match source {
        "system" => rustls_native_certs::load_native_certs().certs,
        path => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| Error::Setup(format!("sslrootcert: cannot read {path}: {error}")))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(Error::Setup(format!("sslrootcert: {source} holds no certificate")));
    }
    Ok(roots)
}

/// Checks handshake signatures always, the chain if there are roots, and the host's name if asked.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all)?;
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
