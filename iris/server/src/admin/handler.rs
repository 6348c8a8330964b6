//! Answering one request: screen it, find its route, and call that.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode, header};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use hyper::body::Incoming;
use iris_config::MAX_TENANT_SIZE;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore};

use super::api::{self, Error, Meter, Query, TenantChange, aside};
use super::guard;
use super::metrics::Exporter;
use super::openapi::DOCUMENT;
use super::readiness::Readiness;
use super::response::{Response, TEXT, failure, json, respond, with};
use super::routes::{self, Route};
use crate::control::{Arrival, ConfigManager};
use crate::state::{ServerState, Stage};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Batches that are read and queued at once. Further ones wait unread, which bounds their memory.
const BATCHES: usize = 2;

type Turn = Arc<Mutex<()>>;

pub(super) struct Handler {
    pub(super) manager: Arc<ConfigManager>,
    restarts: u64,
    readiness: Readiness,
    meter: Meter,
    /// Each is held while an answer is made. They are apart so that neither scrapes, which need no
    /// token, nor a drain, which may look at every tenant, can hold up an operator.
    exporter: Arc<Mutex<Exporter>>,
    api_turn: Turn,
    drain_turn: Turn,
    batches: Semaphore,
}

impl Handler {
    pub(super) fn new(manager: Arc<ConfigManager>, arrival: Arrival, restarts: u64) -> Self {
        Self {
            manager,
            restarts,
            readiness: Readiness::new(arrival),
            meter: Meter::default(),
            exporter: Arc::default(),
            api_turn: Arc::default(),
            drain_turn: Arc::default(),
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
        let has_token = guard::shows_token(&head.headers, &self.manager.token.get());
        is_known.fetch_or(has_token, Relaxed);
        let response = self.screen(&head, has_token, body).await.unwrap_or_else(failure);
        match self.manager.server.lifecycle.stage() {
            Stage::Succeeded => with(response, header::CONNECTION, "close"),
            _ => response,
        }
    }

    async fn screen(
        &self,
        head: &Parts,
        has_token: bool,
        body: Incoming,
    ) -> Result<Response, Error> {
        let path = head.uri.path();
        guard::refuse_other_sites(&head.headers)?;
        if !has_token && path.starts_with("/v1") {
            let help = "send the admin token as a bearer token";
            return Err(Error::new(StatusCode::UNAUTHORIZED, "no valid token", help));
        }
        let (route, name) = match routes::find(&head.method, path) {
            Ok(found) => found,
            Err(allowed) => return Ok(no_route(&allowed)),
        };
        if !has_token && !matches!(route, Route::File(_) | Route::OpenApi) {
            guard::refuse_rebinding(&head.headers)?;
        }
        let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
        self.call(route, name, Query::new(head.uri.query()), body).await
    }

    async fn call(
        &self,
        route: Route,
        name: String,
        query: Query,
        body: Incoming,
    ) -> Result<Response, Error> {
        let manager = self.manager.clone();
        let restarts = self.restarts;
        match route {
            Route::File(asset) => Ok(respond(StatusCode::OK, asset.media_type, asset.text)),
            Route::OpenApi => Ok(respond(StatusCode::OK, "application/json", DOCUMENT.as_str())),
            Route::Live => Ok(respond(StatusCode::OK, TEXT, "live\n")),
            Route::Ready => Ok(match self.readiness.lack(&manager) {
                Some(lack) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, lack),
                None => respond(StatusCode::OK, TEXT, "ready\n"),
            }),
            Route::Metrics => {
                let mut exporter = self.exporter.clone().lock_owned().await;
                let export = move || exporter.export(&manager, restarts).map_err(Error::bug);
                Ok(respond(StatusCode::OK, prometheus::TEXT_FORMAT, aside(export).await?))
            }
            Route::Config => self.show(move |_| api::show_config(&manager, restarts, query)).await,
            Route::Reload => aside(move || json(&api::reload(&manager, query)?)).await,
            Route::RollBack => aside(move || json(&api::roll_back(&manager, query)?)).await,
            Route::Rebuild => aside(move || json(&api::rebuild(&manager, query)?)).await,
            Route::Events => self.show(|server| api::list_events(&server.telemetry, query)).await,
            Route::Traffic => json(&self.meter.read(&manager.server, query).await?),
            Route::Workers => {
                query.finish()?;
                self.show(|server| Ok(api::list_workers(server))).await
            }
            Route::Drain => {
                self.order(&self.drain_turn, move |server| api::drain(server, &name, query)).await
            }
            Route::Undrain => {
                self.order(&self.api_turn, move |server| api::undrain(server, &name, query)).await
            }
            Route::Tenants => self.show(|server| api::list_tenants(server, query)).await,
            Route::Import => {
                let _turn = self.batches.acquire().await.map_err(Error::bug)?;
                json(&api::import(&manager, read(body, api::MAX_BATCH).await?, query).await?)
            }
            Route::Tenant => {
                query.finish()?;
                self.show(move |server| api::show_tenant(server, &name)).await
            }
            Route::PutTenant => {
                self.change(name, TenantChange::Put(read(body, MAX_TENANT_SIZE).await?), query)
                    .await
            }
            Route::PatchTenant => {
                self.change(name, TenantChange::Patch(read(body, MAX_TENANT_SIZE).await?), query)
                    .await
            }
            Route::DeleteTenant => self.change(name, TenantChange::Delete, query).await,
            Route::Quarantine => {
                self.order(&self.api_turn, move |server| api::quarantine(server, &name, query))
                    .await
            }
            Route::Release => {
                self.order(&self.api_turn, move |server| api::release(server, &name, query)).await
            }
        }
    }

    async fn change(
        &self,
        name: String,
        change: TenantChange,
        query: Query,
    ) -> Result<Response, Error> {
        let (existed, changed) = api::change_tenant(&self.manager, name, change, query).await?;
        let mut response = json(&changed)?;
        *response.status_mut() = if existed { StatusCode::OK } else { StatusCode::CREATED };
        Ok(response)
    }

    /// An order that a successor would miss is refused.
    async fn order<T: Serialize>(
        &self,
        turn: &Turn,
        give: impl FnOnce(&ServerState) -> Result<T, Error> + Send + 'static,
    ) -> Result<Response, Error> {
        self.manager.check_open()?;
        self.in_turn(turn, give).await
    }

    async fn show<T: Serialize>(
        &self,
        look: impl FnOnce(&ServerState) -> Result<T, Error> + Send + 'static,
    ) -> Result<Response, Error> {
        self.in_turn(&self.api_turn, look).await
    }

    async fn in_turn<T: Serialize>(
        &self,
        turn: &Turn,
        work: impl FnOnce(&ServerState) -> Result<T, Error> + Send + 'static,
    ) -> Result<Response, Error> {
        let turn = turn.clone().lock_owned().await;
        let server = self.manager.server.clone();
        aside(move || {
            let _turn = turn;
            json(&work(&server)?)
        })
        .await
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
        _ => Err(Error::invalid("the body did not arrive whole", "send it again")),
    }
}

fn no_route(allowed: &[Method]) -> Response {
    if allowed.is_empty() {
        let help = "see /openapi.json";
        return failure(Error::new(StatusCode::NOT_FOUND, "there is no such route", help));
    }
    let allowed = allowed.iter().map(Method::as_str).collect::<Vec<_>>().join(", ");
    let help = format!("use {allowed}");
    let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method", &help);
    with(failure(error), header::ALLOW, &allowed)
}
