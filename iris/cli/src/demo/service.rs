//! How the sample worker answers, and misbehaves on request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use iris_wire::load_report;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use crate::output::say;

const CRASH_STATUS: i32 = 70;
const MAX_DELAY: Duration = Duration::from_secs(3600);

pub(super) struct SampleService {
    name: String,
    usual: Duration,
    slots: Semaphore,
    logs: bool,
    faults: Mutex<Faults>,
}

struct Faults {
    hung_until: Instant,
    slowdown: u8,
    cpu: Option<f32>,
    failing_until: Instant,
}

impl SampleService {
    pub(super) fn new(name: String, usual: Duration, slots: usize, logs: bool) -> Arc<Self> {
        let faults = Mutex::new(Faults {
            hung_until: Instant::now(),
            slowdown: 1,
            cpu: None,
            failing_until: Instant::now(),
        });
        Arc::new(Self { name, usual, slots: Semaphore::new(slots), logs, faults })
    }

    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Response<Full<Bytes>> {
        let (head, mut body) = request.into_parts();
        if head.uri.path() == "/healthz" {
            self.wait_while_hung().await;
            return self.respond(StatusCode::OK, "text/plain", "ok\n".to_owned());
        }

        if self.logs {
            say(&format!("{} {}", head.method, target(&head)));
        }
        let query: HashMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
        let span = |name| Some(humantime::parse_duration(query.get(name)?).ok()?.min(MAX_DELAY));
        if query.contains_key("crash") && span("crash").is_none() {
            std::process::exit(CRASH_STATUS);
        }
        {
            let faults = &mut *self.faults.lock();
            faults.hung_until =
                faults.hung_until.max(Instant::now() + span("hang").unwrap_or_default());
            faults.slowdown =
                query.get("slowdown").and_then(|n| n.parse().ok()).unwrap_or(faults.slowdown);
            faults.cpu = query.get("cpu").and_then(|n| n.parse().ok()).or(faults.cpu);
            faults.failing_until =
                span("fail").map_or(faults.failing_until, |span| Instant::now() + span);
        }

        let mut received = 0;
        while let Some(Ok(frame)) = body.frame().await {
            received += frame.data_ref().map_or(0, Bytes::len);
        }

        if Instant::now() < self.faults.lock().failing_until {
            let report = format!("{}\n", self.report(&head, received));
            return self.respond(StatusCode::INTERNAL_SERVER_ERROR, "application/json", report);
        }

        self.work(span("sleep").unwrap_or(self.usual)).await;
        if let Some(delay) = span("crash") {
            tokio::spawn(async move {
                sleep(delay).await;
                std::process::exit(CRASH_STATUS)
            });
        }

        let status = query.get("status").and_then(|code| code.parse().ok()).unwrap_or_default();
        self.respond(status, "application/json", format!("{}\n", self.report(&head, received)))
    }

    async fn work(&self, span: Duration) {
        let _slot = self.slots.acquire().await;
        self.wait_while_hung().await;
        let span = span.saturating_mul(self.faults.lock().slowdown.into());
        if !span.is_zero() {
            sleep(span).await;
        }
        self.wait_while_hung().await;
    }

    async fn wait_while_hung(&self) {
        let hung_until =
            || Some(self.faults.lock().hung_until).filter(|&until| Instant::now() < until);
        while let Some(until) = hung_until() {
            sleep_until(until).await;
        }
    }

    fn report(&self, head: &Parts, body_bytes: usize) -> Value {
        let mut headers = Map::new();
        for name in head.headers.keys() {
            let values = head.headers.get_all(name).iter();
            let values: Vec<_> =
                values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
            headers.insert(name.to_string(), Value::from(values.join(", ")));
        }
        json!({
            "worker": self.name,
            "method": head.method.as_str(),
            "target": target(head),
            "version": format!("{:?}", head.version),
            "headers": headers,
            "body_bytes": body_bytes,
        })
    }

    fn respond(&self, status: StatusCode, media_type: &str, body: String) -> Response<Full<Bytes>> {
        let mut response =
            Response::builder().status(status).header(header::CONTENT_TYPE, media_type);
        if let Some(cpu) = self.faults.lock().cpu {
            response =
                response.header(load_report::TEXT_FIELD, format!("TEXT cpu_utilization={cpu}"));
        }
        response.body(body.into()).unwrap_or_default()
    }
}

fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |target| target.as_str())
}
