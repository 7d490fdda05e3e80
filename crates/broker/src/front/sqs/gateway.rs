//! Takes a request through the guards to its action, and gives every reply SQS's form.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use jsonwebtoken::get_current_timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::actions::{self, Operation};
use super::call::{Call, done, json};
use super::fault::{Fault, Kind, Result};
use super::names::ACCOUNT;
use super::signature::{ALGORITHM, Signature, header};
use crate::auth::{Caller, KeyHolder, Role};
use crate::error::Error;
use crate::front::http::guard::Access;
use crate::front::http::{Gateway, Reply, body, content, guard};
use crate::ids;
use crate::services::Services;

pub(crate) const GATEWAY: Gateway = Gateway { takes, respond: |services, request| respond(services, request).boxed() };

const TARGET: &str = "x-amz-target";
/// For a receive that there was no memory to read, so that its own wait is not known.
const PAUSE_FOR_UNREAD_RECEIVE: Duration = Duration::from_secs(1);

/// Clients post to the endpoint, or to a queue's URL.
fn takes(request: &Request<Incoming>) -> bool {
    let path = request.uri().path();
    let is_for_sqs =
        || path == "/" || path.split('/').nth(1) == Some(ACCOUNT) || request.headers().contains_key(TARGET);
    !path.starts_with("/api/") && request.method() == Method::POST && is_for_sqs()
}

async fn respond(services: Arc<Services>, request: Request<Incoming>) -> Reply {
    // It is boxed, so that a waiting receive holds on to neither this step's state nor the connection's buffer.
    let mut reply = match Box::pin(admit(services, request)).await {
        Ok((action, call)) => (action.handler)(call).await.unwrap_or_else(refusal),
        Err(reply) => reply,
    };
    let request_id = HeaderValue::try_from(ids::random().to_string()).expect("a UUID is plain text");
    reply.headers_mut().insert("x-amzn-requestid", request_id);
    reply
}

async fn admit(services: Arc<Services>, request: Request<Incoming>) -> Result<(Operation, Call), Reply> {
    let (head, mut incoming) = request.into_parts();
    let name = header(&head, TARGET).and_then(|target| target.strip_prefix("AmazonSQS.")).unwrap_or_default();
    let fault = match try_admit(services, name, &head, &mut incoming).await {
        Ok(admitted) => return Ok(admitted),
        Err(fault) => fault,
    };
    body::discard_refused(&head, &mut incoming).await;
    if name == actions::RECEIVE && fault.kind.is_temporary() {
        sleep(PAUSE_FOR_UNREAD_RECEIVE).await;
        return Err(done().unwrap_or_else(refusal));
    }
    let is_form = header(&head, CONTENT_TYPE.as_str()).is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
    Err(if name.is_empty() && is_form { query_protocol_refusal() } else { refusal(fault) })
}

/// A signature covers the body, so only the key and its role can be checked before that is read.
async fn try_admit(
    services: Arc<Services>,
    name: &str,
    head: &Parts,
    incoming: &mut Incoming,
) -> Result<(Operation, Call)> {
    let action = actions::named(name)?;
    guard::check_host(&services.config, &head.headers)?;
    let signed = signed_by(&services, head)?;
    let caller = identify(&services, head, signed.as_ref().map(|signed| &signed.holder.caller), action.roles).await?;
    let body = body::receive(&services, action.body, incoming).await.map_err(|error| match error {
        Error::TooLarge(_) if name == "SendMessageBatch" => Kind::BatchRequestTooLong.because(error),
        _ => error.into(),
    })?;
    if let Some(Signed { signature, holder }) = signed {
        signature.verify(head, &body.bytes, &holder.secret)?;
    }
    let is_encrypted = services.tls.is_some() || header(head, "x-forwarded-proto") == Some("https");
    let scheme = if is_encrypted { "https" } else { "http" };
    let origin = match header(head, HOST.as_str()) {
        Some(host) => format!("{scheme}://{host}"),
        None => format!("{scheme}://{}", services.config.listen),
    };
    let trace_header = header(head, "x-amzn-trace-id").map(str::to_owned);
    Ok((action, Call { services, caller, origin, trace_header, body }))
}

struct Signed<'a> {
    signature: Signature<'a>,
    holder: KeyHolder,
}

/// None while authentication is off, and for a request with a token in place of a signature.
fn signed_by<'a>(services: &Services, head: &'a Parts) -> Result<Option<Signed<'a>>> {
    let Some(verifier) = &services.verifier else { return Ok(None) };
    let authorization = header(head, AUTHORIZATION.as_str())
        .ok_or_else(|| Kind::AccessDenied.because("the request is not signed; make a key with: freshq token --sqs"))?;
    let Some(fields) = authorization.strip_prefix(ALGORITHM) else { return Ok(None) };
    let keys = verifier.access_keys.as_ref().ok_or_else(|| {
        Kind::UnrecognizedClient.because("this broker knows no access keys, since auth.access_key_secret is not set")
    })?;
    let now = get_current_timestamp();
    let signature = Signature::parse(fields)?;
    let holder = keys.holder(signature.key, now).map_err(|refusal| Kind::UnrecognizedClient.because(refusal))?;
    signature.check_scope(head, now)?;
    Ok(Some(Signed { signature, holder }))
}

/// The caller, if it has one of the roles.
async fn identify(services: &Services, head: &Parts, key_holder: Option<&Caller>, roles: &[Role]) -> Result<Caller> {
    let with_role = async |role| match key_holder {
        Some(caller) => guard::authorize(caller, role, &head.headers).map(|()| caller.clone()),
        None => guard::identify(services, Access::Needs(role), &head.headers).await,
    };
    let mut outcome = with_role(roles[0]).await;
    for role in &roles[1..] {
        if outcome.is_err() {
            outcome = with_role(*role).await;
        }
    }
    Ok(outcome?)
}

fn refusal(Fault { kind, message }: Fault) -> Reply {
    let names = kind.names();
    let mut reply = json(kind.status(), &json!({"__type": names.kind, "message": message}));
    let at_fault = if kind.status().is_server_error() { "Receiver" } else { "Sender" };
    let code = HeaderValue::try_from(format!("{};{at_fault}", names.code)).expect("codes are plain words");
    reply.headers_mut().insert("x-amzn-query-error", code);
    reply
}

/// A client that speaks the older protocol can show only an error in XML.
fn query_protocol_refusal() -> Reply {
    let xml = "<ErrorResponse><Error><Type>Sender</Type><Code>InvalidAction</Code><Message>freshq serves only the JSON \
        protocol of SQS, so use an SDK from 2024 or later</Message></Error></ErrorResponse>";
    content(StatusCode::BAD_REQUEST, "text/xml", xml)
}
