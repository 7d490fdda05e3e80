//! A route is declared once. The router, the access rules and `/openapi.json` all come from that.

use freshq_protocol::limits;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::body::BodyKind;
use super::call::{Call, Parameter};
use super::guard::Access;
use super::reply::{Reply, failure, refusal};
use crate::auth::Role;
use crate::error::{Error, Result};

/// Begins a parameter that takes the rest of a path.
pub(super) const REST: &str = "{*";

type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Reply>> + Send + Sync>;
pub(super) type Shape = fn(&mut SchemaGenerator) -> Schema;

pub(crate) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    segments: Vec<&'static str>,
    pub(super) summary: &'static str,
    pub(super) access: Access,
    pub(super) handler: Handler,
    pub(super) query: Option<Shape>,
    /// A route that declares no body never reads one.
    pub(super) body: Option<DeclaredBody>,
    /// None if it is not JSON.
    pub(super) reply: Option<Shape>,
    /// Whether it only shows things, so that it can be refused even after its handler has run.
    pub(super) is_listing: bool,
    pub(super) is_traced: bool,
}

#[derive(Clone, Copy)]
pub(super) struct DeclaredBody {
    pub(super) kind: BodyKind,
    pub(super) shape: Shape,
}

impl Route {
    /// `line` is a method and a path, in which `{*name}` takes all that is left. The route needs the role `admin` unless it says otherwise.
    pub(crate) fn new<F>(
        line: &'static str,
        summary: &'static str,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reply>> + Send + 'static,
    {
        let (method, path) = line.split_once(' ').expect("a method comes before the path");
        Self {
            method: method.parse().expect("it is a method"),
            path,
            segments: path.split('/').collect(),
            summary,
            access: Access::Needs(Role::Admin),
            handler: Box::new(move |call| handler(call).boxed()),
            query: None,
            body: None,
            reply: Some(SchemaGenerator::subschema_for::<Value>),
            is_listing: false,
            is_traced: false,
        }
    }

    pub(crate) fn needs(self, role: Role) -> Self {
        Self { access: Access::Needs(role), ..self }
    }

    pub(crate) fn open(self) -> Self {
        Self { access: Access::Open, ..self }
    }

    pub(crate) fn token_is_optional(self) -> Self {
        Self { access: Access::OptionalToken, ..self }
    }

    /// Its requests carry a trace on, and get a span if those are exported.
    pub(crate) fn traced(self) -> Self {
        Self { is_traced: true, ..self }
    }

    /// It only shows things, to whoever may read.
    pub(crate) fn listing(self) -> Self {
        Self { is_listing: true, ..self.needs(Role::ReadOnly) }
    }

    pub(crate) fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub(crate) fn body<T: JsonSchema>(self, kind: BodyKind) -> Self {
        Self { body: Some(DeclaredBody { kind, shape: SchemaGenerator::subschema_for::<T> }), ..self }
    }

    pub(crate) fn reply<T: JsonSchema>(self) -> Self {
        Self { reply: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub(crate) fn not_json(self) -> Self {
        Self { reply: None, ..self }
    }

    pub(super) fn parameter_names(&self) -> impl Iterator<Item = &'static str> {
        self.segments.iter().filter_map(|segment| parameter_name(segment))
    }

    /// A GET that anyone may call changes nothing, so it serves a HEAD too. A pop is a GET that does.
    fn takes(&self, method: &Method) -> bool {
        let is_harmless = || self.method == Method::GET && self.access.role().is_none();
        self.method == method || (method == Method::HEAD && is_harmless())
    }

    fn matches(&self, segments: &[&str]) -> bool {
        let fits = |(own, given): (&&str, &&str)| own == given || own.starts_with('{');
        let takes_the_rest = || self.segments.last().is_some_and(|last| last.starts_with(REST));
        let is_long_enough =
            self.segments.len() == segments.len() || (self.segments.len() < segments.len() && takes_the_rest());
        is_long_enough && self.segments.iter().zip(segments).all(fits)
    }

    fn parameters(&self, segments: &[&str]) -> Result<Vec<Parameter>> {
        let mut parameters = Vec::new();
        for (index, own) in self.segments.iter().enumerate() {
            let Some(name) = parameter_name(own) else { continue };
            let value = match own.starts_with(REST) {
                true => decode(name, &segments[index..].join("/"))?,
                false => decode(name, segments[index])?,
            };
            parameters.push(Parameter { name, value });
        }
        Ok(parameters)
    }
}

fn parameter_name(segment: &'static str) -> Option<&'static str> {
    segment.strip_prefix(REST).or_else(|| segment.strip_prefix('{'))?.strip_suffix('}')
}

fn decode(name: &str, segment: &str) -> Result<String> {
    let text = percent_decode_str(segment).decode_utf8().map_err(|_| Error::invalid(name, "is not UTF-8"))?;
    let check = match name {
        "transactionId" => limits::check_transaction_id,
        "timerKey" => limits::check_timer_key,
        _ => limits::check_name,
    };
    check(&text).map_err(|problem| Error::invalid(name, problem))?;
    Ok(text.into_owned())
}

pub(crate) struct Router {
    /// A request is matched against each in turn, so the busiest come first.
    routes: Vec<Route>,
    unknown_path: fn(&str) -> Reply,
}

pub(super) struct Found<'a> {
    pub(super) route: &'a Route,
    pub(super) parameters: Vec<Parameter>,
}

impl Router {
    pub(crate) fn new(routes: Vec<Route>, unknown_path: fn(&str) -> Reply) -> Self {
        Self { routes, unknown_path }
    }

    pub(super) fn find(&self, method: &Method, path: &str) -> Result<Found<'_>, Box<Reply>> {
        let segments: Vec<&str> = path.split('/').collect();
        let on_path = || self.routes.iter().filter(|route| route.matches(&segments));
        if let Some(route) = on_path().find(|route| route.takes(method)) {
            let parameters = route.parameters(&segments).map_err(|error| refusal(&error))?;
            return Ok(Found { route, parameters });
        }
        let allowed = Vec::from_iter(on_path().map(|route| route.method.as_str())).join(", ");
        if allowed.is_empty() {
            return Err((self.unknown_path)(path).into());
        }
        let mut reply = failure(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", &format!("this route takes {allowed}"));
        reply.headers_mut().insert(ALLOW, HeaderValue::try_from(allowed).expect("methods are plain words"));
        Err(reply.into())
    }
}
