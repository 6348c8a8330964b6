//! A small ingress of your own, on hyper and a `Router`. Half of its workers are dead, and no request
//! fails. A real one would also pool connections, stream bodies and drop hop-by-hop headers.
//!
//!     cargo run --example hyper_ingress

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::HOST;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use iris::{Outcome, Refusal, Router, Sharder, TenantPolicy, Topology};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

type Body = Full<Bytes>;
type Error = Box<dyn std::error::Error + Send + Sync>;

const MAX_BODY: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

async fn proxy(router: Router, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok());
    let Some(tenant) = host.and_then(|host| host.strip_suffix(".app.test")) else {
        return answer(StatusCode::MISDIRECTED_REQUEST, "unknown host");
    };
    // Read first, so that a slow client holds no slot and the request can be sent again.
    let Ok(body) = Limited::new(body, MAX_BODY).collect().await else {
        return answer(StatusCode::BAD_REQUEST, "the body is broken or too large");
    };
    let request = Request::from_parts(head.clone(), Full::new(body.to_bytes()));
    // With the operation, a verdict can fall on one endpoint in place of the whole tenant.
    let work = iris::Request::new(tenant).operation(head.method.as_str(), head.uri.path());
    let routed = match router.route_request(work).await {
        Ok(lease) => tokio::spawn(forward(lease, request)).await,
        Err(refusal) => return refuse(refusal),
    };
    routed.unwrap_or_else(|_| answer(StatusCode::INTERNAL_SERVER_ERROR, "the ingress failed"))
}

/// It runs as a task of its own: if the client leaves, the worker is still busy and the slot stays taken.
async fn forward(mut lease: iris::Lease, request: Request<Body>) -> Response<Body> {
    loop {
        let sent = timeout(TIMEOUT, send(lease.worker().id(), request.clone())).await;
        let outcome = match sent.unwrap_or(Err(Outcome::TimedOut)) {
            Ok(response) => {
                let has_failed = response.status().is_server_error();
                lease.finish(if has_failed { Outcome::Failed } else { Outcome::Succeeded });
                return response;
            }
            Err(Outcome::Broken) if is_dead(lease.worker().id()).await => Outcome::Crashed,
            Err(outcome) => outcome,
        };
        let may_retry = matches!(outcome, Outcome::Refused | Outcome::Unsent)
            || (outcome != Outcome::TimedOut && request.method().is_idempotent());
        if !may_retry {
            lease.finish(outcome);
            return answer(StatusCode::BAD_GATEWAY, "the worker failed");
        }
        lease = match lease.retry(outcome).await {
            Ok(next) => next,
            Err(refusal) => return refuse(refusal),
        };
    }
}

/// The error says how far the request got.
async fn send(address: &str, request: Request<Body>) -> Result<Response<Body>, Outcome> {
    let stream = TcpStream::connect(address).await.map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => Outcome::Refused,
        _ => Outcome::Unsent,
    })?;
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(|_| Outcome::Unsent)?;
    tokio::spawn(connection);
    let (head, body) =
        sender.send_request(request).await.map_err(|_| Outcome::Broken)?.into_parts();
    let body = body.collect().await.map_err(|_| Outcome::Broken)?;
    Ok(Response::from_parts(head, Full::new(body.to_bytes())))
}

async fn is_dead(address: &str) -> bool {
    let connected = timeout(Duration::from_millis(100), TcpStream::connect(address)).await;
    matches!(connected, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

fn refuse(refusal: Refusal) -> Response<Body> {
    match refusal.is_over_limit() {
        true => answer(StatusCode::TOO_MANY_REQUESTS, refusal),
        false => answer(StatusCode::SERVICE_UNAVAILABLE, refusal),
    }
}

fn answer(status: StatusCode, text: impl ToString) -> Response<Body> {
    let mut response = Response::new(text.to_string().into());
    *response.status_mut() = status;
    response
}

/// Serves HTTP on a free loopback port. `handle` is told which.
async fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
    handle: impl Fn(SocketAddr, Request<Incoming>) -> F + Clone + Send + 'static,
) -> Result<String, Error> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handle = handle.clone();
            let service = service_fn(move |request| {
                let response = handle(address, request);
                async { Ok::<_, Infallible>(response.await) }
            });
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(address.to_string())
}

async fn get(ingress: &str, tenant: &str) -> Result<(StatusCode, String), Error> {
    let request =
        Request::get("/").header(HOST, format!("{tenant}.app.test")).body(Body::default())?;
    let response = send(ingress, request).await.map_err(|outcome| format!("{outcome:?}"))?;
    let (head, body) = response.into_parts();
    Ok((head.status, String::from_utf8(body.collect().await?.to_bytes().into())?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let mut live = Vec::new();
    let mut dead = Vec::new();
    let mut held = Vec::new();
    for _ in 0..4 {
        live.push(serve(|own, _| async move { answer(StatusCode::OK, own) }).await?);
        // A port that is bound but not listened on refuses connections.
        let socket = TcpSocket::new_v4()?;
        socket.bind("127.0.0.1:0".parse()?)?;
        dead.push(socket.local_addr()?.to_string());
        held.push(socket);
    }
    let topology = Topology::builder("an example seed")
        .layer("host-a", &live)
        .layer("host-b", &dead)
        .worker_capacity(16)
        .build()?;
    let sharder = Sharder::new(topology.clone());
    let router = Router::builder(topology).build()?;
    router.set_policy("trial", TenantPolicy::default().rate_limit(1, Duration::from_secs(3600)))?;
    let ingress = serve(move |_, request| proxy(router.clone(), request)).await?;

    for tenant in (0..50).map(|n| format!("tenant-{n}")) {
        let (status, served_by) = get(&ingress, &tenant).await?;
        assert_eq!(status, StatusCode::OK);
        assert!(sharder.shard(&tenant, "host-a").iter().any(|worker| worker.id() == served_by));
    }
    println!("with host-b dead, 50 tenants were served, each by its own shard of host-a");

    assert_eq!(get(&ingress, "trial").await?.0, StatusCode::OK);
    let (status, text) = get(&ingress, "trial").await?;
    assert_eq!(status, StatusCode::TOO_MANY_REQUESTS);
    println!("{status}: {text}");
    Ok(())
}
