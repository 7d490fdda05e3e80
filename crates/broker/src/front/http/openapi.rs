//! `/openapi.json`, made from the route table.

use freshq_protocol::ErrorReply;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::route::{REST, Route};

pub(crate) fn document(routes: &[Route]) -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let mut shapes = settings.into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[route.path.replace(REST, "{")][route.method.as_str().to_lowercase()] = operation(route, &mut shapes);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "freshq", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {
            "schemas": shapes.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
    })
}

fn operation(route: &Route, shapes: &mut SchemaGenerator) -> Value {
    let as_json = |schema| json!({"application/json": {"schema": schema}});
    let in_path = |name: &str| {
        let schema = match name {
            "partitionId" | "leaseId" => json!({"type": "string", "format": "uuid"}),
            _ => json!({"type": "string", "minLength": 1}),
        };
        json!({"name": name, "in": "path", "required": true, "schema": schema})
    };
    let mut parameters: Vec<_> = route.parameter_names().map(in_path).collect();
    let query = route.query.map(|shape| shape(shapes).to_value()).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten();
    for (name, schema) in in_query.filter(|(name, _)| route.parameter_names().all(|in_path| in_path != *name)) {
        // A parameter is left out, and never null.
        let mut schema = schema.get("anyOf").map_or(schema, |choices| &choices[0]).clone();
        if let Some(kind) = schema["type"].get(0).cloned() {
            schema["type"] = kind;
        }
        parameters.push(json!({"name": name, "in": "query", "schema": schema}));
    }

    let refusal =
        if route.path == "/health" { shapes.subschema_for::<Value>() } else { shapes.subschema_for::<ErrorReply>() };
    let content = route.reply.map_or_else(|| json!({"*/*": {}}), |shape| as_json(shape(shapes)));
    let success = if route.path.ends_with("/push") { "201" } else { "200" };
    let mut responses = json!({
        success: {"description": "Done, and committed", "content": content},
        "4XX": {"description": "Refused; nothing was applied", "content": as_json(refusal.clone())},
        "503": {"description": "The database is away, and the outcome is unknown", "content": as_json(refusal)},
    });
    if route.path.starts_with("/api/v1/pop") {
        responses["204"] = json!({"description": "Nothing to deliver"});
    }
    let mut operation = json!({"summary": route.summary, "parameters": parameters, "responses": responses});
    if let Some(role) = route.access.role() {
        operation["description"] = format!("With authentication on, this needs the role `{}`.", role.name()).into();
        operation["security"] = json!([{"token": []}, {}]);
    }
    if let Some(body) = route.body {
        operation["requestBody"] = json!({"content": as_json((body.shape)(shapes))});
    }
    operation
}
