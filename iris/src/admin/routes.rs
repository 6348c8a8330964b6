//! Which path gives what, and who may ask.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::{BodyExt as _, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use subtle::ConstantTimeEq as _;
use tokio::sync::{Mutex, Semaphore};

use super::api::{self, Error, Query};
use super::metrics::Exporter;
use crate::config::MAX_TENANT_SIZE;
use crate::fleet::Stage;
use crate::reload::{Arrival, Keeper};

const TEXT: &str = "text/plain; charset=utf-8";
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Batches that are read and queued at once. Further ones wait unread, which bounds their memory.
const BATCHES: usize = 2;

type Response = http::Response<Full<Bytes>>;

pub(super) struct Routes {
    pub(super) keeper: Arc<Keeper>,
    restarts: u64,
    /// It does not turn back when a reload adds workers.
    was_ready: AtomicBool,
    /// A router that has served before need not wait for its files.
    awaits_files: bool,
    /// Each is held while an answer is made. They are two, so that scrapes, which need no token,
    /// cannot hold up an operator.
    exporter: Arc<Mutex<Exporter>>,
    api_turn: Arc<Mutex<()>>,
    batches: Semaphore,
}

impl Routes {
    pub(super) fn new(keeper: Arc<Keeper>, arrival: Arrival, restarts: u64) -> Self {
        Self {
            keeper,
            restarts,
            was_ready: false.into(),
            awaits_files: arrival == Arrival::Fresh,
            exporter: Arc::default(),
            api_turn: Arc::default(),
            batches: Semaphore::new(BATCHES),
        }
    }

    /// `is_known` is set once the caller has shown the token.
    pub(super) async fn answer(
        &self,
        request: http::Request<Incoming>,
        is_known: &AtomicBool,
    ) -> Response {
        let (head, body) = request.into_parts();
        let segments = head.uri.path().split('/').skip(1);
        let segments: Vec<_> =
            segments.map(|text| percent_decode_str(text).decode_utf8_lossy()).collect();
        let path: Vec<&str> = segments.iter().map(|text| &**text).collect();
        if path.first() == Some(&"v1") {
            if !self.is_authorised(&head) {
                let help = "send the admin token as a bearer token";
                let error = Error::new(StatusCode::UNAUTHORIZED, "no valid token", help);
                return with(failure(error), header::WWW_AUTHENTICATE, "Bearer");
            }
            is_known.store(true, Relaxed);
        }
        let allowed = match path[..] {
            ["v1", "tenants"] => "GET, HEAD, POST",
            ["v1", "tenants", _] => "GET, HEAD, PUT, DELETE",
            ["v1", "config", _] | ["v1", _, _, _] => "POST",
            _ => "GET, HEAD",
        };
        if allowed.split(", ").all(|method| method != head.method) {
            let error = Error::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong method",
                &format!("use {allowed}"),
            );
            return with(failure(error), header::ALLOW, allowed);
        }
        let response = self.route(&head, &path, body).await.unwrap_or_else(failure);
        match self.keeper.fleet.stage() {
            Stage::Succeeded => with(response, header::CONNECTION, "close"),
            _ => response,
        }
    }

    async fn route(&self, head: &Parts, path: &[&str], body: Incoming) -> Result<Response, Error> {
        let (keeper, restarts, query) =
            (self.keeper.clone(), self.restarts, Query::new(head.uri.query()));
        match (&head.method, path) {
            (_, ["live"]) => Ok(respond(StatusCode::OK, TEXT, "live\n")),
            (_, ["ready"]) => Ok(self.readiness()),
            (_, ["metrics"]) => {
                let mut exporter = self.exporter.clone().lock_owned().await;
                let text = aside(move || exporter.export(&keeper, restarts).map_err(bug)).await?;
                Ok(respond(StatusCode::OK, prometheus::TEXT_FORMAT, text))
            }
            (&Method::POST, ["v1", "tenants"]) => {
                let _turn = self.batches.acquire().await.map_err(bug)?;
                json(&api::import(&keeper, read(body, api::MAX_BATCH).await?, query).await?)
            }
            (&Method::PUT, &["v1", "tenants", name]) => {
                let body = read(body, MAX_TENANT_SIZE).await?;
                let (existed, changed) =
                    api::change_tenant(&keeper, name.to_owned(), Some(&body), query).await?;
                let mut response = json(&changed)?;
                *response.status_mut() = if existed { StatusCode::OK } else { StatusCode::CREATED };
                Ok(response)
            }
            (&Method::DELETE, &["v1", "tenants", name]) => {
                json(&api::change_tenant(&keeper, name.to_owned(), None, query).await?.1)
            }
            (_, ["v1", "config", "reload"]) => {
                aside(move || json(&api::reload(&keeper, query)?)).await
            }
            (_, ["v1", "config", "rollback"]) => {
                aside(move || json(&api::roll_back(&keeper, query)?)).await
            }
            (_, ["v1", "config", "rebuild"]) => {
                aside(move || query.finish().and_then(|()| json(&keeper.rebuild()?))).await
            }
            (method, ["v1", rest @ ..]) => {
                if method == Method::POST {
                    keeper.check_open()?;
                }
                let (turn, rest) = (
                    self.api_turn.clone().lock_owned().await,
                    Vec::from_iter(rest.iter().map(|&text| text.to_owned())),
                );
                aside(move || {
                    let _turn = turn;
                    call(&keeper, restarts, &Vec::from_iter(rest.iter().map(String::as_str)), query)
                })
                .await
            }
            _ => Err(no_route()),
        }
    }

    fn is_authorised(&self, request: &Parts) -> bool {
        let given =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        given.and_then(|given| given.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.trim().as_bytes().ct_eq(self.keeper.token().as_bytes()).into()
        })
    }

    fn readiness(&self) -> Response {
        let fleet = &self.keeper.fleet;
        let lack = match self.was_ready.load(Relaxed) {
            _ if fleet.stage() == Stage::Stopping => "draining\n",
            false if self.awaits_files && !self.keeper.is_reconciled() => {
                "waiting for the config files\n"
            }
            false if !fleet.is_discovered() => "waiting for discovery\n",
            false if !fleet.plan().is_probed() => "waiting for first probes\n",
            _ => {
                self.was_ready.store(true, Relaxed);
                return respond(StatusCode::OK, TEXT, "ready\n");
            }
        };
        respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, lack)
    }
}

/// Answers visit every tenant or wait for the disk, which must not delay probes on this thread.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(bug)?
}

fn call(keeper: &Keeper, restarts: u64, path: &[&str], query: Query) -> Result<Response, Error> {
    let fleet = &keeper.fleet;
    match *path {
        ["config"] => json(&api::show_config(keeper, restarts)),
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

async fn read(body: Incoming, limit: usize) -> Result<Bytes, Error> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Error::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body has more than {} MiB", limit >> 20),
            "send less at once",
        )),
        _ => Err(Error::new(
            StatusCode::BAD_REQUEST,
            "the body did not arrive whole",
            "send it again",
        )),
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
    match error.status {
        StatusCode::SERVICE_UNAVAILABLE => with(response, header::RETRY_AFTER, "1"),
        _ => response,
    }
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
