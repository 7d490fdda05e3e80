//! Turns a connection URL into the driver's settings, with libpq's meaning of `sslmode`.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use freshq_engine::storage::{StorageError, StorageResult};
use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::{Config, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::with_causes;

/// The operating system notices a connection whose other end has vanished after about this long, even in the
/// middle of a slow statement.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(3);
const KEEPALIVE_PROBES: u32 = 4;

/// The parameters that the driver does not read as libpq does.
struct TlsParameters<'a> {
    mode: &'a str,
    root_certificate: Option<Cow<'a, str>>,
}

/// Says what is wrong with a URL, without connecting.
pub fn check_url(url: &str) -> StorageResult<()> {
    settings(url).map(drop)
}

pub(crate) fn settings(url: &str) -> StorageResult<(Config, MakeRustlsConnect)> {
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(invalid("it must start with postgres://"));
    }
    let (rest, tls) = split_off_tls(url);
    let mut config: Config = rest.parse().map_err(|error| invalid(&with_causes(&error)))?;
    config.ssl_mode(match tls.mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err(invalid("sslmode must be disable, prefer, require, verify-ca or verify-full")),
    });
    add_defaults(&mut config);
    Ok((config, tls_connector(&tls)?))
}

/// No message repeats the URL, which may hold a password.
fn invalid(cause: &str) -> StorageError {
    StorageError::Setup(format!("the database URL is not valid: {cause}"))
}

fn split_off_tls(url: &str) -> (String, TlsParameters<'_>) {
    // A password may hold a question mark.
    let host_start = url.find('@').unwrap_or(0);
    let query_start = url[host_start..].find('?').map_or(url.len(), |index| host_start + index);
    let (base, query) = url.split_at(query_start);

    let mut tls = TlsParameters { mode: "prefer", root_certificate: None };
    let mut others = Vec::new();
    for pair in query.split(['?', '&']).filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", value)) => tls.mode = value,
            Some(("sslrootcert", value)) => tls.root_certificate = Some(percent_decode_str(value).decode_utf8_lossy()),
            _ => others.push(pair),
        }
    }
    (format!("{base}?{}", others.join("&")), tls)
}

fn add_defaults(config: &mut Config) {
    if config.get_application_name().is_none() {
        config.application_name("freshq");
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(Duration::from_secs(3));
    }
    if config.get_hosts().len() > 1 {
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    if config.get_keepalives_idle() == Config::new().get_keepalives_idle() {
        config.keepalives_idle(KEEPALIVE_IDLE);
    }
    config.keepalives_interval(config.get_keepalives_interval().unwrap_or(KEEPALIVE_INTERVAL));
    config.keepalives_retries(config.get_keepalives_retries().unwrap_or(KEEPALIVE_PROBES));
}

fn tls_connector(TlsParameters { mode, root_certificate }: &TlsParameters<'_>) -> StorageResult<MakeRustlsConnect> {
    let roots = root_certificate.as_deref().map(read_roots).transpose()?;
    if roots.is_none() && mode.starts_with("verify") {
        return Err(invalid(&format!("sslmode={mode} needs sslrootcert=FILE or sslrootcert=system")));
    }
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    // Anyone can get a certificate from a public authority, so its name must be checked.
    let check_name = *mode == "verify-full" || root_certificate.as_deref() == Some("system");
    let verifier = Verifier { roots, check_name, algorithms: provider.signature_verification_algorithms };
    let tls = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| StorageError::Setup(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(MakeRustlsConnect::new(tls))
}

fn read_roots(source: &str) -> StorageResult<RootCertStore> {
    let certificates = match source {
        "system" => rustls_native_certs::load_native_certs().certs,
        path => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| StorageError::Setup(format!("sslrootcert: cannot read {path}: {error}")))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(StorageError::Setup(format!("sslrootcert: {source} holds no certificate")));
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
