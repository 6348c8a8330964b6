//! Posting events to the operator's URL, one at a time and in order.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Uri, header};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::net::{BufferedStream, Stream, fetch};
use crate::state::{Settings, Snapshots};
use crate::telemetry::{EventRecord, LogRateLimit, Telemetry};

const TIMEOUT: Duration = Duration::from_secs(5);

/// The pause before each attempt at one event.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

/// It reads from the bounded list of events, so a slow receiver misses some and delays nothing.
pub async fn run(snapshots: Arc<Snapshots>, telemetry: Arc<Telemetry>) {
    static FAILED: LogRateLimit = LogRateLimit::new();

    let mut last = telemetry.events.last_restored();
    loop {
        let Some(event) = telemetry.events.after(last, 1).pop() else {
            telemetry.events.fresh.notified().await;
            continue;
        };
        let missed = event.id - last - 1;
        let settings = snapshots.current().settings.clone();
        last = event.id;
        let Some(webhook) = &settings.config.webhook else { continue };
        telemetry.metrics.webhook_losses.inc_by(missed);
        if let Err(error) = deliver(&settings, &webhook.0, &event).await {
            telemetry.metrics.webhook_losses.inc();
            if FAILED.allows() {
                tracing::warn!(error, "the webhook did not take an event");
            }
        }
    }
}

async fn deliver(settings: &Settings, url: &Uri, event: &EventRecord) -> Result<(), String> {
    let mut problem = String::new();
    for pause in PAUSES {
        sleep(pause).await;
        problem = match timeout(TIMEOUT, post(settings, url, event)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer in time".to_owned(),
        };
    }
    Err(problem)
}

async fn post(
    settings: &Settings,
    url: &Uri,
    event: &EventRecord,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let at = url.authority().ok_or("no host")?;
    let tls = &settings.credentials.webhook;
    let port = at.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let socket = TcpStream::connect((at.host().trim_matches(['[', ']']), port)).await?;
    let mut stream = BufferedStream::new(Stream::Tcp(socket));
    if let Some(tls) = tls {
        stream = tls.connect(at.host(), stream).await?;
    }
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let request = Request::post(format!("{}{query}", url.path()))
        .header(header::HOST, at.as_str())
        .header(header::CONTENT_TYPE, "application/json")
        .body(serde_json::to_vec(event)?.into())?;
    let status = fetch(stream, request, 0).await?.status;
    if status.is_success() { Ok(()) } else { Err(format!("status {}", status.as_u16()).into()) }
}
