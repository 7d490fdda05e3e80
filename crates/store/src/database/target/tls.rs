//! What `sslmode` and its fellows ask for.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion, crypto};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::parameters::Parameters;
use super::verifier::{Trust, Verifier};

pub(super) struct Tls {
    pub(super) mode: SslMode,
    /// Without them, any certificate will do.
    roots: Option<Roots>,
    checks_name: bool,
    identity: Option<Identity>,
    sends_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
}

enum Roots {
    System,
    File(PathBuf),
}

/// What the broker shows to a server that asks for a client's certificate.
struct Identity {
    certificate: PathBuf,
    key: PathBuf,
}

impl Tls {
    /// A Unix socket is never encrypted, whatever `sslmode` says.
    pub(super) fn off() -> Self {
        let versions = vec![&TLS13];
        Self { mode: SslMode::Disable, roots: None, checks_name: false, identity: None, sends_name: false, versions }
    }

    pub(super) fn new(parameters: &Parameters, environment: &Environment) -> Result<Self, String> {
        let trusts_system = parameters.get("sslrootcert") == Some("system");
        let default_mode = if parameters.get("requiressl") == Some("1") { "require" } else { "prefer" };
        let mode = match parameters.get("sslmode").unwrap_or(default_mode) {
            "disable" if trusts_system => return Err("sslrootcert=system cannot go with sslmode=disable".to_owned()),
            "disable" => return Ok(Self::off()),
            // Anyone can get a certificate from a public authority, so its name must be checked.
            _ if trusts_system => "verify-full",
            mode => mode,
        };
        let is_optional = matches!(mode, "allow" | "prefer");
        let default_file = || environment.file_at_home(".postgresql/root.crt").filter(|_| !is_optional);
        let roots = match trusts_system {
            true => Some(Roots::System),
            false => parameters.path("sslrootcert").or_else(default_file).map(Roots::File),
        };
        if roots.is_none() && mode.starts_with("verify") {
            return Err(format!("sslmode={mode} needs sslrootcert=FILE or sslrootcert=system"));
        }
        let tls_12 = (parameters.get("ssl_min_protocol_version") != Some("TLSv1.3")).then_some(&TLS12);
        let tls_13 = (parameters.get("ssl_max_protocol_version") != Some("TLSv1.2")).then_some(&TLS13);
        Ok(Self {
            mode: if is_optional { SslMode::Prefer } else { SslMode::Require },
            roots,
            checks_name: mode == "verify-full",
            identity: Identity::new(parameters, environment)?,
            sends_name: parameters.get("sslsni") != Some("0"),
            versions: tls_13.into_iter().chain(tls_12).collect(),
        })
    }

    /// It reads the files each time, so that a new connection takes up renewed certificates.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect, String> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trust = self.roots.as_ref().map(|roots| Trust::new(roots.read()?, self.checks_name)).transpose()?;
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|_| "ssl_min_protocol_version is above ssl_max_protocol_version")?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.read()?))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        // With sslnegotiation=direct, the server insists on it.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl Roots {
    fn read(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        match self {
            Self::System => Ok(rustls_native_certs::load_native_certs().certs),
            Self::File(path) => certificates("sslrootcert", path),
        }
    }
}

impl Identity {
    fn new(parameters: &Parameters, environment: &Environment) -> Result<Option<Self>, String> {
        let file = |key, default| parameters.path(key).or_else(|| environment.file_at_home(default));
        let certificate = file("sslcert", ".postgresql/postgresql.crt");
        let Some(certificate) = certificate.filter(|_| parameters.get("sslcertmode") != Some("disable")) else {
            return Ok(None);
        };
        let key = file("sslkey", ".postgresql/postgresql.key").ok_or("sslcert needs sslkey")?;
        Ok(Some(Self { certificate, key }))
    }

    /// The two are not matched here, since that would refuse a certificate of version 1.
    fn read(&self) -> Result<CertifiedKey, String> {
        let unusable = |error: &dyn std::fmt::Display| {
            format!("sslkey: {} must hold a PEM key without a password: {error}", self.key.display())
        };
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| unusable(&error))?;
        let key = crypto::aws_lc_rs::sign::any_supported_type(&key).map_err(|error| unusable(&error))?;
        Ok(CertifiedKey::new(certificates("sslcert", &self.certificate)?, key))
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => {
            Err(format!("{parameter}: {} holds no certificate in PEM", path.display()))
        }
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("{parameter}: cannot read {}: {error}", path.display())),
    }
}
