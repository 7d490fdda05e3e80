//! The broker's own TLS.

use std::fs;

use freshq_client::{Client, Outgoing};

use crate::support::{Broker, Certificates, Postgres, eventually, file, freshq, refused, run};

async fn start(postgres: &Postgres, certificates: &Certificates) -> (Broker, String) {
    let [certificate, key] = ["served.crt", "served.key"].map(|name| certificates.path(name));
    let command = freshq(&["serve", "--database-url", &postgres.url(), "--tls-cert", &certificate, "--tls-key", &key]);
    let broker = Broker::launch(command, "");
    broker.process.has_printed("is serving at https://").await;
    let url = format!("https://localhost:{}", broker.port());
    (broker, url)
}

fn issued_by(authority: &str) -> Certificates {
    let certificates = Certificates::new();
    certificates.self_signed(authority);
    certificates.for_localhost("served", authority);
    certificates
}

#[tokio::test]
#[ignore = "needs openssl and curl"]
async fn every_client_can_trust_a_private_authority() {
    let postgres = Postgres::start("");
    let certificates = issued_by("ours");
    let (broker, url) = start(&postgres, &certificates).await;
    let authority = certificates.path("ours.crt");
    let cli = |arguments: &[&str]| {
        let mut command = freshq(arguments);
        command.envs([("FRESHQ_URL", &*url), ("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/nonexistent")]);
        command
    };
    let large = format!("\"{}\"\n", "x".repeat(8 << 20));
    run(cli(&["push", "q", "--ca-cert", &authority]).arg(file(&large).path()));
    assert!(run(cli(&["tail", "q", "--from-start", "--limit", "1"]).env("FRESHQ_CA_CERT", &authority)) == large);
    assert!(refused(&mut cli(&["queues"])).contains("certificate"));
    assert!(refused(&mut cli(&["queues", "--ca-cert", &certificates.path("ours.key")])).contains("no certificate"));

    let mut curl = std::process::Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--cacert",
        &authority,
        "-H",
        "x-amz-target: AmazonSQS.ListQueues",
        "-d{}",
        &url,
    ]);
    assert!(run(&mut curl).contains(&format!("{url}/000000000000/q")));
    let plain = broker.call("GET", "/health", "").await;
    assert!(plain.status == 400 && plain.text.contains("https"), "{plain:?}");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_renewed_certificate_is_served_once_its_key_is_there_too() {
    let postgres = Postgres::start("");
    let [served, renewed] = ["old", "new"].map(issued_by);
    let (broker, url) = start(&postgres, &served).await;
    let trusting =
        |authority: String| Client::new(&url).unwrap().with_ca_certificates(&fs::read(authority).unwrap()).unwrap();
    let pushes = async |client: &Client| client.push("q", [&Outgoing::raw("1").unwrap()]).await.is_ok();
    let connected_before = trusting(served.path("old.crt"));
    assert!(pushes(&connected_before).await);

    fs::copy(renewed.path("served.crt"), served.path("served.crt")).unwrap();
    eventually("the mismatch is noticed", async || {
        assert!(pushes(&trusting(served.path("old.crt"))).await);
        broker.process.output().contains("still serving the earlier certificate")
    })
    .await;
    fs::copy(renewed.path("served.key"), served.path("served.key")).unwrap();
    eventually("the new one is served", async || pushes(&trusting(renewed.path("new.crt"))).await).await;
    assert!(pushes(&connected_before).await && !pushes(&trusting(served.path("old.crt"))).await);
}
