use std::process::Command;

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};

use crate::support::{Api, Broker, Postgres, file, freshq, run, serve, start, start_with};

pub(crate) const SECRET: &str = "a secret of more than sixteen bytes";
const TENANTS: [&str; 2] = ["11111111-1111-1111-1111-111111111111", "22222222-2222-2222-2222-222222222222"];

pub(crate) fn token(flags: &[&str]) -> String {
    run(freshq(&["token", "--auth-secret", SECRET]).args(flags)).trim().to_owned()
}

fn bearer(broker: &Broker, token: &str) -> Api {
    broker.with_header("authorization", &format!("bearer {token}"))
}

#[tokio::test]
async fn every_route_is_closed_to_too_weak_a_role() {
    let (_postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'")).await;
    let roles = ["write-only", "read-only", "read-write", "admin"];
    let callers = roles.map(|role| bearer(&broker, &token(&["--role", role])));
    let open = [
        "/",
        "/health",
        "/health/live",
        "/metrics",
        "/metrics/prometheus",
        "/openapi.json",
        "/dashboard/assets/{file}",
    ];
    for (path, methods) in broker.get("/openapi.json").await["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let url = path.replace(['{', '}'], "");
            assert_eq!(
                broker.call(&method, &url, "").await.status == 401,
                !open.contains(&path.as_str()),
                "{method} {path}"
            );
            let deletes_all = method == "DELETE" && (path.contains("resources") || path.contains("consumer-groups"));
            let allowed = match method.as_str() {
                _ if open.contains(&path.as_str()) => [true; 4],
                _ if deletes_all || path.ends_with("/purge") || path.contains("/system/") => {
                    [false, false, false, true]
                }
                "POST" if path.ends_with("/push") || path.ends_with("/timers") => [true, false, true, true],
                "GET" if !path.contains("/pop") => [false, true, true, true],
                _ => [false, false, true, true],
            };
            for ((caller, allowed), role) in callers.iter().zip(allowed).zip(roles) {
                assert_eq!(caller.call(&method, &url, "").await.status != 403, allowed, "{role}: {method} {path}");
            }
        }
    }
}

#[tokio::test]
async fn a_token_is_checked_in_full() {
    let (_postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'\nissuer = 'us'")).await;
    let now = get_current_timestamp();
    let status = async |secret: &str, algorithm, extra: Value| {
        let mut claims = json!({"roles": ["other", "read-only"], "iss": "us"});
        claims.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
        let token = jsonwebtoken::encode(&Header::new(algorithm), &claims, &key).unwrap();
        broker.with_header("authorization", &token).call("GET", "lag", "").await.status
    };
    assert_eq!(status(SECRET, Algorithm::HS256, json!({"exp": now - 5})).await, 200);
    assert_eq!(status("another secret, which is just as long", Algorithm::HS256, json!({})).await, 401);
    assert_eq!(status(SECRET, Algorithm::HS512, json!({})).await, 401);
    for claims in [
        json!({"exp": now - 600}),
        json!({"nbf": now + 600}),
        json!({"iat": now + 600}),
        json!({"iss": "them"}),
        json!({"tenant": 7}),
    ] {
        assert_eq!(status(SECRET, Algorithm::HS256, claims.clone()).await, 401, "{claims}");
    }
    for claims in [json!({"roles": "admin"}), json!({"roles": [], "role": ["admin"]})] {
        assert_eq!(status(SECRET, Algorithm::HS256, claims.clone()).await, 403, "{claims}");
    }
    assert!(!broker.process.output().contains(SECRET));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn public_keys_come_from_a_file_or_from_jwks() {
    let postgres = Postgres::start("");
    for (kind, algorithm) in [("RSA", Algorithm::RS256), ("ED25519", Algorithm::EdDSA)] {
        let private = file(run(Command::new("openssl").args(["genpkey", "-algorithm", kind])));
        let public = file(run(Command::new("openssl").args(["pkey", "-pubout", "-in"]).arg(private.path())));
        let pem = std::fs::read(&private).unwrap();
        let key = if kind == "RSA" { EncodingKey::from_rsa_pem(&pem) } else { EncodingKey::from_ed_pem(&pem) };
        let keys = json!({"keys": [jsonwebtoken::jwk::Jwk::from_encoding_key(&key.unwrap(), algorithm).unwrap()]});
        let jwks = serve(axum::Router::new().fallback(async move || axum::Json(keys))).await;
        for source in [format!("key_file = '{}'", public.path().display()), format!("jwks_url = '{jwks}'")] {
            let config = format!("[auth]\nalgorithm = '{algorithm:?}'\n{source}");
            let broker = Broker::start(&postgres.url(), &config).await;
            let config = file(config);
            let signed = run(freshq(&["token", "--role", "admin", "--config"])
                .arg(config.path())
                .arg("--private-key")
                .arg(private.path()));
            bearer(&broker, signed.trim()).get("lag").await;
            assert_eq!(bearer(&broker, &token(&["--role", "admin"])).call("GET", "lag", "").await.status, 401);
        }
    }
}

#[tokio::test]
async fn nothing_of_one_tenant_reaches_another() {
    let (_postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'")).await;
    let [owner, other] =
        TENANTS.map(|tenant| bearer(&broker, &token(&["--role", "admin", "--subject", "shop", "--tenant", tenant])));
    owner.push("private", "p", ["private", "private"]).await;
    owner.promise("private", "g", json!({"maxLagSeconds": 60, "backpressure": true})).await;
    let dead = owner.pop("private", "batch=1").await;
    owner.ack(&dead, "dlq").await;
    let held = owner.pop("private", "").await;
    assert_eq!(held[0]["producerSub"], "shop");

    assert_eq!(other.ack(&held, "completed").await[0]["success"], false);
    assert_eq!(other.ack(&dead, "completed").await[0]["success"], false);
    assert_eq!(
        other.post(&format!("lease/{}/extend", held[0]["leaseId"].as_str().unwrap()), json!({})).await["success"],
        false
    );
    let message =
        format!("messages/{}/{}", dead[0]["partitionId"].as_str().unwrap(), dead[0]["transactionId"].as_str().unwrap());
    for (method, path) in [("GET", &message), ("DELETE", &message), ("POST", &format!("{message}/retry"))] {
        assert_eq!(other.call(method, path, "").await.status, 404);
    }
    let views = ["promises", "queues", "messages", "dead-letters"].map(|view| format!("/dashboard/views/{view}"));
    let listings = [
        "resources/queues",
        "resources/namespaces",
        "messages",
        "dlq",
        "consumer-groups",
        "consumer-groups/g",
        "lag",
        "promises",
        "/metrics",
    ];
    for path in listings.into_iter().chain(views.iter().map(String::as_str)) {
        assert!(owner.call("GET", path, "").await.text.contains("private"), "{path}");
        for stranger in [&other, &broker] {
            assert!(!stranger.call("GET", path, "").await.text.contains("private"), "{path}");
        }
    }
    assert!(other.pop_as("new", "private", "").await.is_empty());
    assert_eq!(other.with_header("x-queen-tenant", TENANTS[0]).call("GET", "dlq", "").await.status, 403);
    assert_eq!(owner.ack(&held, "completed").await[0]["leaseReleased"], true);
}

#[tokio::test]
async fn a_foreign_page_cannot_use_a_browser() {
    let (_postgres, broker) = start().await;
    for (name, value) in [
        ("origin", "https://evil.example"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("host", "evil.example:6632"),
        ("user-agent", "Mozilla/5.0 (X11) Gecko/20100101 Firefox/140.0"),
    ] {
        assert_eq!(broker.with_header(name, value).call("GET", "pop/queue/q", "").await.status, 403, "{name}: {value}");
    }
    broker.with_header("origin", &broker.url).with_header("sec-fetch-site", "same-origin").push("q", "p", [1]).await;
}

#[tokio::test]
async fn a_name_that_is_pointed_at_an_open_broker_gets_a_page_nowhere() {
    let (postgres, open) = start_with("allow_unauthenticated = true").await;
    let listed = Broker::start(&postgres.url(), "allow_unauthenticated = true\nallowed_hosts = ['freshq']").await;
    let status = async |broker: &Api, host: &str| broker.with_header("host", host).call("GET", "dlq", "").await.status;
    let in_browser =
        |broker: &Broker| broker.with_header("user-agent", "Mozilla/5.0 (X11) Gecko/20100101 Firefox/140.0");

    assert_eq!(status(&in_browser(&open), "evil.example:6632").await, 403);
    assert_eq!(status(&in_browser(&open), "[fd00::1]:6632").await, 200);
    assert_eq!(status(&open, "queue.example.com").await, 200);
    assert!(open.process.output().contains("--allowed-hosts") && !listed.process.output().contains("--allowed-hosts"));

    assert_eq!(status(&in_browser(&listed), "FreshQ:6632").await, 200);
    for host in ["evil.example:6632", "freshq.evil.example", "127.0.0.1.evil.example"] {
        assert_eq!(status(&listed, host).await, 403, "{host}");
    }
    let through_sqs = listed.with_header("host", "evil.example").with_header("x-amz-target", "AmazonSQS.ListQueues");
    assert_eq!(through_sqs.call("POST", "/", "{}").await.status, 403);
}

#[tokio::test]
async fn metrics_refuse_a_bad_token_and_health_looks_at_none() {
    let (_postgres, broker) = start_with(&format!("[auth]\nsecret = '{SECRET}'")).await;
    let stale = bearer(&broker, "expired");
    for (path, status) in [("/metrics", 401), ("/metrics/prometheus", 401), ("/health", 200), ("/health/live", 200)] {
        assert_eq!(stale.call("GET", path, "").await.status, status, "{path}");
    }
}
