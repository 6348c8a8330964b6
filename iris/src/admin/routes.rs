//! Which path gives what, and who may ask.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::Full;
use serde::Serialize;
use subtle::ConstantTimeEq as _;
use tokio::sync::Mutex;

use super::api::{self, TenantQuery};
use super::metrics::Exporter;
use crate::fleet::Fleet;

const TEXT: &str = "text/plain; charset=utf-8";
const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 10_000;

type Response = http::Response<Full<Bytes>>;

pub(super) struct Routes {
    pub(super) fleet: Arc<Fleet>,
    token: String,
    /// Held while a report is made, so that only one is made at a time.
    exporter: Arc<Mutex<Exporter>>,
}

impl Routes {
    pub(super) fn new(fleet: Arc<Fleet>, token: String) -> Self {
        Self { fleet, token, exporter: Arc::default() }
    }

    pub(super) async fn answer(&self, request: Parts) -> Response {
        let path = request.uri.path();
        if (path == "/v1" || path.starts_with("/v1/")) && !self.is_authorised(&request) {
            let refusal = error(StatusCode::UNAUTHORIZED, "send the admin token as a bearer token");
            return with(refusal, header::WWW_AUTHENTICATE, "Bearer");
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let refusal = error(StatusCode::METHOD_NOT_ALLOWED, "use GET");
            return with(refusal, header::ALLOW, "GET, HEAD");
        }
        match path {
            "/live" => respond(StatusCode::OK, TEXT, "live\n"),
            "/ready" => self.readiness(),
            _ => {
                // Reports visit every tenant, which must not delay probes on this thread.
                let (fleet, mut exporter) =
                    (self.fleet.clone(), self.exporter.clone().lock_owned().await);
                let report = move || report(&fleet, &mut exporter, &request);
                let made = tokio::task::spawn_blocking(report).await;
                made.unwrap_or_else(|_| {
                    error(StatusCode::INTERNAL_SERVER_ERROR, "the report failed")
                })
            }
        }
    }

    fn is_authorised(&self, request: &Parts) -> bool {
        let given =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        given.and_then(|given| given.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.trim().as_bytes().ct_eq(self.token.as_bytes()).into()
        })
    }

    fn readiness(&self) -> Response {
        let mut endpoints = self.fleet.pools.iter().flat_map(|pool| &pool.endpoints);
        if self.fleet.is_draining() {
            respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n")
        } else if endpoints.all(|endpoint| endpoint.probed.load(Relaxed)) {
            respond(StatusCode::OK, TEXT, "ready\n")
        } else {
            respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "waiting for first probes\n")
        }
    }
}

fn report(fleet: &Fleet, exporter: &mut Exporter, request: &Parts) -> Response {
    let segments: Vec<_> = request.uri.path().split('/').skip(1).collect();
    match segments[..] {
        ["metrics"] => match exporter.export(fleet) {
            Ok(text) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, text),
            Err(cause) => error(StatusCode::INTERNAL_SERVER_ERROR, &cause.to_string()),
        },
        ["v1", "workers"] => json(StatusCode::OK, &api::workers(fleet)),
        ["v1", "tenants"] => match tenant_query(request.uri.query().unwrap_or_default()) {
            Ok(query) => json(StatusCode::OK, &api::tenants(fleet, &query)),
            Err(cause) => error(StatusCode::BAD_REQUEST, &cause),
        },
        ["v1", "tenants", name] => {
            let name =
                percent_encoding::percent_decode_str(name).decode_utf8_lossy().to_lowercase();
            match api::tenant(fleet, &name) {
                Some(tenant) => json(StatusCode::OK, &tenant),
                None => error(StatusCode::NOT_FOUND, "this tenant is neither listed nor active"),
            }
        }
        _ => error(StatusCode::NOT_FOUND, "there is no such route"),
    }
}

fn tenant_query(query: &str) -> Result<TenantQuery, String> {
    let mut given: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let limit = match given.remove("limit").map(|limit| limit.parse()) {
        None => DEFAULT_PAGE,
        Some(Ok(limit @ 1..=MAX_PAGE)) => limit,
        Some(_) => return Err(format!("limit must be a number from 1 to {MAX_PAGE}")),
    };
    let state = given.remove("state").map(|state| serde_json::from_value(state.into()));
    let state = state.transpose().map_err(|cause| format!("state: {cause}"))?;
    let after = given.remove("after").unwrap_or_default();
    match given.keys().next() {
        Some(other) => Err(format!("unknown parameter {other:?}: use state, limit and after")),
        None => Ok(TenantQuery { state, limit, after }),
    }
}

fn error(status: StatusCode, message: &str) -> Response {
    json(status, &api::Error { error: message.to_owned() })
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    match serde_json::to_string(value) {
        Ok(text) => respond(status, "application/json", text + "\n"),
        Err(cause) => respond(StatusCode::INTERNAL_SERVER_ERROR, TEXT, cause.to_string()),
    }
}

fn respond(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    with(
        with(response, header::CONTENT_TYPE, media_type),
        header::X_CONTENT_TYPE_OPTIONS,
        "nosniff",
    )
}

fn with(mut response: Response, name: header::HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
