use std::fs;
use std::os::unix::fs::PermissionsExt;

use freshq_local_postgres::Programs;

use super::{has_run_prepared_statements, refusal, works};
use crate::support::{Certificates, Postgres, encode};

/// Restarts it with the certificate `name`, and with `rules` as its pg_hba.conf.
fn serve_with(postgres: &Postgres, certificates: &Certificates, name: &str, rules: &str) {
    for kind in ["crt", "key"] {
        let path = postgres.data().join(format!("server.{kind}"));
        fs::copy(certificates.path(&format!("{name}.{kind}")), &path).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        Programs::hand_over(&path).unwrap();
    }
    fs::write(postgres.data().join("pg_hba.conf"), rules).unwrap();
    postgres.configure("ssl = on");
    postgres.control(&["restart"]);
}

fn with_authority() -> Certificates {
    let certificates = Certificates::new();
    certificates.self_signed("ours");
    certificates.for_localhost("server", "ours");
    certificates
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn tls_is_checked_as_far_as_sslmode_says_and_scram_takes_any_password() {
    let postgres = Postgres::start("log_statement = all");
    let certificates = with_authority();
    certificates.self_signed("theirs");
    let password = "p@ss:w/rd?%#& é";
    postgres.sql(&format!("alter role app password '{password}'")).await;
    serve_with(&postgres, &certificates, "server", "hostssl all all all scram-sha-256");

    let url = |password: &str, host: &str, query: &str| {
        format!("postgres://app:{}@{host}:{}/app?{query}", encode(password), postgres.port)
    };
    let trusting = |mode: &str, authority: &str| format!("sslmode={mode}&sslrootcert={}", certificates.path(authority));
    works(&url(password, "127.0.0.1", "sslmode=require&channel_binding=require"), "require").await;
    works(&url(password, "127.0.0.1", &trusting("verify-ca", "ours.crt")), "verify-ca").await;
    works(&url(password, "localhost", &trusting("verify-full", "ours.crt")), "verify-full").await;
    assert!(has_run_prepared_statements(&postgres));
    let system = [("SSL_CERT_FILE", &*certificates.path("ours.crt"))];
    for (url, cause) in [
        (url(password, "localhost", &trusting("verify-ca", "theirs.crt")), "certificate"),
        (url(password, "127.0.0.1", &trusting("verify-full", "ours.crt")), "certificate"),
        (url(password, "127.0.0.1", "sslrootcert=system"), "not valid for name"),
        (url("hunter2", "localhost", "sslmode=require"), "password authentication failed"),
    ] {
        let complaint = refusal(&system, &url);
        assert!(
            complaint.contains(cause) && !complaint.contains("hunter2") && !complaint.contains("p%40ss"),
            "{complaint}"
        );
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn plain_text_is_used_only_where_the_url_allows_it() {
    let postgres = Postgres::start("");
    let certificates = with_authority();
    let system = [("SSL_CERT_FILE", &*certificates.path("ours.crt"))];
    assert!(refusal(&system, &format!("{}?sslrootcert=system", postgres.url())).contains("does not support TLS"));
    assert!(refusal(&[("PGSSLMODE", "require")], &postgres.url()).contains("does not support TLS"));

    serve_with(&postgres, &certificates, "server", "hostnossl all all all trust");
    works(&postgres.url(), "prefer").await;
    assert!(refusal(&[], &format!("{}?sslmode=require", postgres.url())).contains("pg_hba.conf"));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn the_certificates_of_postgresqls_own_manual_work() {
    let postgres = Postgres::start("");
    let certificates = with_authority();
    certificates.without_extensions("old", "ours");
    serve_with(&postgres, &certificates, "old", "hostssl all all all trust");
    for query in ["sslmode=prefer", "sslmode=require", "sslmode=require&ssl_max_protocol_version=TLSv1.2"] {
        works(&format!("{}?{query}", postgres.url()), query).await;
    }

    serve_with(&postgres, &certificates, "ours", "hostssl all all all trust");
    let root = certificates.path("ours.crt");
    works(&format!("host=localhost port={} user=app sslmode=verify-full sslrootcert={root}", postgres.port), "own")
        .await;
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_client_certificate_logs_in() {
    let postgres = Postgres::start("");
    let certificates = with_authority();
    certificates.without_extensions("app", "ours");
    fs::copy(certificates.path("ours.crt"), postgres.data().join("clients.crt")).unwrap();
    postgres.configure("ssl_ca_file = 'clients.crt'");
    serve_with(&postgres, &certificates, "server", "hostssl all all all cert");

    let [root, certificate, key] = ["ours.crt", "app.crt", "app.key"].map(|file| certificates.path(file));
    // Cloud SQL hands out this form.
    let anonymous = format!("sslmode=verify-ca sslrootcert={root} hostaddr=127.0.0.1 port={} user=app", postgres.port);
    works(&format!("{anonymous} sslcert={certificate} sslkey={key}"), "q").await;
    assert!(refusal(&[], &anonymous).contains("valid client certificate"));
    assert!(refusal(&[], &format!("{anonymous} sslcert={certificate}")).contains("sslkey"));
}
