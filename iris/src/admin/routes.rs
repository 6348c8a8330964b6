//! Which path gives what, and who may ask.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::Full;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use subtle::ConstantTimeEq as _;
use tokio::sync::Mutex;

use super::api::{self, Error, Query};
use super::metrics::Exporter;
use crate::fleet::Fleet;

const TEXT: &str = "text/plain; charset=utf-8";

type Response = http::Response<Full<Bytes>>;

pub(super) struct Routes {
    pub(super) fleet: Arc<Fleet>,
    token: String,
    /// Each is held while an answer is made. They are two, so that scrapes, which need no token,
    /// cannot hold up an operator.
    exporter: Arc<Mutex<Exporter>>,
    api_turn: Arc<Mutex<()>>,
}

impl Routes {
    pub(super) fn new(fleet: Arc<Fleet>, token: String) -> Self {
        Self { fleet, token, exporter: Arc::default(), api_turn: Arc::default() }
    }

    pub(super) async fn answer(&self, request: Parts) -> Response {
        let (path, fleet) = (request.uri.path(), self.fleet.clone());
        let is_api = path == "/v1" || path.starts_with("/v1/");
        if is_api && !self.is_authorised(&request) {
            let error = Error::new(
                StatusCode::UNAUTHORIZED,
                "no valid token",
                "send the admin token as a bearer token",
            );
            return with(failure(error), header::WWW_AUTHENTICATE, "Bearer");
        }
        let is_order = matches!(path.split('/').collect::<Vec<_>>()[..], ["", "v1", _, _, _]);
        let (allowed, is_allowed) = match is_order {
            true => ("POST", request.method == Method::POST),
            false => ("GET, HEAD", matches!(request.method, Method::GET | Method::HEAD)),
        };
        if !is_allowed {
            let error = Error::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong method",
                &format!("use {allowed}"),
            );
            return with(failure(error), header::ALLOW, allowed);
        }
        match path {
            "/live" => respond(StatusCode::OK, TEXT, "live\n"),
            "/ready" => self.readiness(),
            "/metrics" => {
                let export = move |exporter: &mut Exporter| {
                    Ok(respond(
                        StatusCode::OK,
                        prometheus::TEXT_FORMAT,
                        exporter.export(&fleet).map_err(bug)?,
                    ))
                };
                aside(&self.exporter, export).await
            }
            _ if is_api => aside(&self.api_turn, move |()| call(&fleet, &request)).await,
            _ => failure(no_route()),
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

/// Answers visit every tenant or wait for the disk, which must not delay probes on this thread.
async fn aside<T: Send + 'static>(
    turn: &Arc<Mutex<T>>,
    work: impl FnOnce(&mut T) -> Result<Response, Error> + Send + 'static,
) -> Response {
    let mut turn = turn.clone().lock_owned().await;
    let done = tokio::task::spawn_blocking(move || work(&mut turn)).await;
    done.map_err(bug).flatten().unwrap_or_else(failure)
}

fn call(fleet: &Fleet, request: &Parts) -> Result<Response, Error> {
    let segments = request.uri.path().split('/').skip(2);
    let segments: Vec<_> =
        segments.map(|text| percent_decode_str(text).decode_utf8_lossy()).collect();
    let query = Query::new(request.uri.query());
    match segments.iter().map(|text| &**text).collect::<Vec<_>>()[..] {
        ["events"] => json(&api::list_events(fleet, query)?),
        ["workers"] => json(&api::list_workers(fleet)),
        ["workers", id, "drain"] => json(&api::set_drained(fleet, id, true, query)?),
        ["workers", id, "undrain"] => json(&api::set_drained(fleet, id, false, query)?),
        ["tenants"] => json(&api::list_tenants(fleet, query)?),
        ["tenants", name] => json(&api::show_tenant(fleet, name)?),
        ["tenants", name, "quarantine"] => json(&api::quarantine(fleet, name, query)?),
        ["tenants", name, "release"] => json(&api::release(fleet, name, query)?),
        _ => Err(no_route()),
    }
}

fn no_route() -> Error {
    Error::new(StatusCode::NOT_FOUND, "there is no such route", "see docs/operations.md")
}

fn bug(cause: impl std::fmt::Display) -> Error {
    Error::new(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string(), "this is a bug in IRIS")
}

fn failure(error: Error) -> Response {
    let mut response = json(&error).unwrap_or_default();
    *response.status_mut() = error.status;
    response
}

fn json(value: &impl Serialize) -> Result<Response, Error> {
    Ok(respond(
        StatusCode::OK,
        "application/json",
        serde_json::to_string(value).map_err(bug)? + "\n",
    ))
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
