//! All fronts together, on one port.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use hyper::StatusCode;
use tokio::net::TcpListener;

use super::http::{self, Route, Router, content};
use super::{dashboard, queen, sqs};
use crate::services::Services;

pub(crate) async fn serve(services: &Arc<Services>, listener: TcpListener) {
    // The document describes its own route too, so it is made after that.
    let document = Arc::new(OnceLock::<Bytes>::new());
    let served = document.clone();
    let serve_document = move |_| {
        let json = served.get().cloned().unwrap_or_default();
        async { Ok(content(StatusCode::OK, "application/json", json)) }
    };
    let mut routes = queen::routes();
    routes.extend(dashboard::routes());
    routes.push(Route::new("GET /openapi.json", "This document", serve_document).open());
    document.get_or_init(|| http::openapi::document(&routes).to_string().into());

    http::serve(services, Router::new(routes, queen::unknown_route), sqs::GATEWAY, listener).await;
}
