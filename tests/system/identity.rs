//! Tokens in the shapes that identity providers give them, with keys from a local server.

use std::process::Command;
use std::sync::Arc;

use axum::http::StatusCode;
use futures_util::future::join_all;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{Broker, Postgres, run, serve};

const ISSUER: &str = "https://id.example.com/";
const TENANT: &str = "11111111-1111-1111-1111-111111111111";

struct Key {
    id: &'static str,
    private: EncodingKey,
}

impl Key {
    fn new(id: &'static str) -> Self {
        let pem = run(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]));
        Self { id, private: EncodingKey::from_rsa_pem(pem.as_bytes()).unwrap() }
    }

    fn published(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.private, Algorithm::RS256).unwrap());
        jwk["kid"] = self.id.into();
        jwk
    }

    fn sign(&self, mut claims: Value) -> String {
        claims["iss"] = ISSUER.into();
        claims["exp"] = (get_current_timestamp() + 300).into();
        let mut header = Header::new(Algorithm::RS256);
        header.kid = Some(self.id.to_owned());
        jsonwebtoken::encode(&header, &claims, &self.private).unwrap()
    }
}

#[derive(Default)]
struct Provider {
    /// While there are none, it is away.
    keys: Vec<Value>,
    fetches: usize,
}

/// Returns the start of a broker's settings too.
async fn publish(keys: Vec<Value>) -> (Arc<Mutex<Provider>>, String) {
    let provider = Arc::new(Mutex::new(Provider { keys, fetches: 0 }));
    let shared = provider.clone();
    let answer = async move || {
        let mut provider = shared.lock();
        provider.fetches += 1;
        let status = if provider.keys.is_empty() { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        (status, axum::Json(json!({"keys": provider.keys})))
    };
    (provider, format!("[auth]\njwks_url = '{}'\n", serve(axum::Router::new().fallback(answer)).await))
}

async fn pop_status(broker: &Broker, token: &str) -> u16 {
    broker.with_header("authorization", &format!("Bearer {token}")).call("GET", "pop/queue/q", "").await.status
}

/// The settings are those of the manual's table.
#[tokio::test]
#[ignore = "needs openssl"]
async fn the_tokens_of_keycloak_cognito_and_auth0_work() {
    let postgres = Postgres::start("");
    let key = Key::new("signing");
    let for_encryption =
        json!({"kid": "other", "kty": "RSA", "alg": "RSA-OAEP", "use": "enc", "n": "AQAB", "e": "AQAB"});
    let (_provider, auth) = publish(vec![for_encryption, json!({"kty": "unheard-of"}), key.published()]).await;
    let keycloak = json!({
        "aud": ["freshq", "account"], "azp": "worker", "typ": "Bearer", "realm_access": {"roles": ["offline_access"]},
        "resource_access": {"freshq": {"roles": ["read-write"]}, "account": {"roles": ["admin"]}},
    });
    let cognito_user =
        json!({"client_id": "freshq", "token_use": "access", "cognito:groups": ["freshq-read-write", "admin"]});
    let cognito_machine =
        json!({"client_id": "freshq", "token_use": "access", "scope": "other/admin freshq/read-write"});
    let auth0 = json!({"aud": "freshq", "gty": "client-credentials", "permissions": ["read-write"]});
    let auth0_action =
        json!({"aud": "freshq", "https://example.com/roles": ["read-write"], "https://example.com/tenant": TENANT});
    for (settings, claims) in [
        (r#"role_claim = "resource_access.freshq.roles""#, keycloak),
        (r#"role_claim = "cognito:groups"; role_prefix = "freshq-"; audience_claim = "client_id""#, cognito_user),
        (r#"role_claim = "scope"; role_prefix = "freshq/"; audience_claim = "client_id""#, cognito_machine),
        (r#"role_claim = "permissions""#, auth0),
        (r#"role_claim = "https://example.com/roles"; tenant_claim = "https://example.com/tenant""#, auth0_action),
    ] {
        let lines = Vec::from_iter(settings.split("; "));
        assert!(lines.iter().all(|line| include_str!("../../docs/security.md").contains(line)), "{settings}");
        let config = format!("{auth}issuer = '{ISSUER}'\naudience = 'freshq'\n{}", lines.join("\n"));
        let broker = Broker::start(&postgres.url(), &config).await;
        let token = key.sign(claims.clone());
        assert_eq!(pop_status(&broker, &token).await, 204, "{settings}");
        let holder = broker.with_header("authorization", &token);
        assert_eq!(holder.call("DELETE", "resources/queues/q", "").await.status, 403, "{settings}");
        let is_of_tenant = holder.with_header("x-queen-tenant", TENANT).call("GET", "lag", "").await.status == 200;
        assert_eq!(is_of_tenant, settings.contains("tenant_claim"));

        let mut for_another = claims;
        for_another["aud"] = "another".into();
        for_another["client_id"] = "another".into();
        assert_eq!(pop_status(&broker, &key.sign(for_another)).await, 401, "{settings}");
        assert!(!broker.process.output().contains("WARN"));
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_rotation_of_keys_refuses_no_good_token() {
    let postgres = Postgres::start("");
    let [old, new, same_id, never] = ["old", "new", "new", "never"].map(Key::new);
    let token = |key: &Key| key.sign(json!({"role": "admin"}));
    let (provider, auth) = publish(vec![old.published()]).await;
    let broker = Broker::start(&postgres.url(), &auth).await;
    assert!(broker.process.output().contains("auth.issuer and auth.audience"));
    let findings = broker.with_header("authorization", &token(&old)).call("GET", "system/capacity", "").await.text;
    assert!(findings.contains("any_token_of_provider"), "{findings}");

    for key in [&new, &same_id] {
        provider.lock().keys = vec![key.published()];
        let token = token(key);
        assert_eq!(join_all((0..50).map(|_| pop_status(&broker, &token))).await, [204; 50]);
    }
    assert!(provider.lock().fetches < 20);
    assert_eq!([pop_status(&broker, &token(&never)).await, pop_status(&broker, &token(&old)).await], [401; 2]);

    provider.lock().keys.clear();
    assert_eq!([pop_status(&broker, &token(&never)).await, pop_status(&broker, &token(&same_id)).await], [429, 204]);
}
