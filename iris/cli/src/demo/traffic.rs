//! The demo's clients. They never retry.

use std::net::SocketAddr;

use http::{Method, Request, header};
use iris_core::Time;
use iris_core::sim::{Arrival, Effect, Scenario};
use iris_server::net::{BufferedStream, Stream, fetch};
use tokio::net::TcpStream;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

/// Plays the scenario's requests, and reports each with whether it was served in time.
pub(super) async fn send(
    scenario: &Scenario,
    router: SocketAddr,
    endings: UnboundedSender<(Arrival, bool)>,
) {
    let start = Instant::now();
    let mut requests = JoinSet::new();
    for arrival in scenario.arrivals() {
        sleep_until(start + arrival.at.since(Time::ZERO)).await;
        let served = timeout(scenario.deadline, request(router, arrival));
        let endings = endings.clone();
        requests.spawn(async move { endings.send((arrival, served.await == Ok(Some(true)))) });
    }
    requests.join_all().await;
}

async fn request(router: SocketAddr, arrival: Arrival) -> Option<bool> {
    let stream = BufferedStream::new(Stream::Tcp(TcpStream::connect(router).await.ok()?));
    let request = Request::builder()
        .method(if arrival.is_post { Method::POST } else { Method::GET })
        .uri(target(arrival.effect))
        .header(header::HOST, Scenario::tenant_name(arrival.tenant));
    Some(
        fetch(stream, request.body(Default::default()).ok()?, usize::MAX)
            .await
            .ok()?
            .status
            .is_success(),
    )
}

/// What makes the sample worker behave so.
fn target(effect: Effect) -> String {
    match effect {
        Effect::Ordinary => "/".to_owned(),
        Effect::Slow(span) => format!("/?sleep={}ms", span.as_millis()),
        Effect::Error => "/?status=500".to_owned(),
        Effect::Crash => "/?crash".to_owned(),
        Effect::CrashLater(delay) => format!("/?crash={}ms", delay.as_millis()),
        Effect::Hang(span) => format!("/?hang={}ms", span.as_millis()),
    }
}
