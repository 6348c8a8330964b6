//! The demo's clients. They never retry.

use std::net::SocketAddr;

use http::{Request, header};
use iris_core::Time;
use iris_core::sim::{Arrival, Scenario};
use iris_server::net::{BufferedStream, Stream, fetch};
use tokio::net::TcpSocket;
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
    for (id, arrival) in scenario.arrivals().enumerate() {
        sleep_until(start + arrival.at.since(Time::ZERO)).await;
        let served = timeout(scenario.deadline, request(router, id, arrival));
        let endings = endings.clone();
        requests.spawn(async move { endings.send((arrival, served.await == Ok(Some(true)))) });
    }
    requests.join_all().await;
}

async fn request(router: SocketAddr, id: usize, arrival: Arrival) -> Option<bool> {
    let socket = TcpSocket::new_v4().ok()?;
    socket.bind((arrival.client, 0).into()).ok()?;
    let stream = BufferedStream::new(Stream::Tcp(socket.connect(router).await.ok()?));
    let request = Request::builder()
        .method(arrival.method())
        .uri(arrival.target(id))
        .header(header::HOST, Scenario::tenant_name(arrival.tenant));
    Some(
        fetch(stream, request.body(Default::default()).ok()?, usize::MAX)
            .await
            .ok()?
            .status
            .is_success(),
    )
}
