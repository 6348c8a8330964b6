//! `iris demo worker`: a sample backend for the demo, tests, drills and containers.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use clap::Args;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Map, Value, json};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::cli::Failure;
use crate::cli::output::say;
use crate::cli::run::Interruption;
use crate::net::{self, Channel, Stream};

/// The first line that a worker prints, followed by its address.
pub(super) const LISTENING: &str = "listening on ";

/// Answers each request with JSON that says who served it and what arrived. It speaks HTTP/1.1 and
/// HTTP/2. /healthz answers at once. The query may hold sleep=DURATION and status=CODE.
#[derive(Args)]
pub(super) struct Worker {
    /// IP:PORT, with port 0 for any free one, or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Its name in answers [default: its address]
    #[arg(long)]
    name: Option<String>,
    /// How long a request takes
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = humantime::parse_duration)]
    service: Duration,
    /// Requests served at once; further ones wait
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    slots: u16,
    /// Print each request's method and target as it arrives
    #[arg(long)]
    log: bool,
    /// Exit when standard input closes, so that it never outlives the program that started it
    #[arg(long)]
    tethered: bool,
}

struct Service {
    options: Worker,
    name: String,
    slots: Semaphore,
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Worker {
    pub(super) async fn execute(self) -> Result<(), Failure> {
        let mut interruption = Interruption::new()?;
        let (listener, address) = self.bind().map_err(|error| {
            let cause = format!("cannot listen on {}: {error}", self.listen);
            Failure::failed(cause, "give --listen a free address, such as 127.0.0.1:8001")
        })?;
        say(&format!("{LISTENING}{address}"));
        if self.tethered {
            std::thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                std::process::exit(0);
            });
        }
        let (name, slots) =
            (self.name.clone().unwrap_or(address), Semaphore::new(self.slots.into()));
        let service = Arc::new(Service { options: self, name, slots });
        loop {
            tokio::select! {
                () = interruption.next() => return Ok(()),
                stream = listener.accept() => match stream {
                    Ok(stream) => drop(tokio::spawn(service.clone().serve(Channel::new(stream)))),
                    Err(_) => sleep(Duration::from_millis(50)).await,
                },
            }
        }
    }

    fn bind(&self) -> io::Result<(Listener, String)> {
        if let Some(path) = self.listen.strip_prefix("unix:") {
            remove_if_stale(path)?;
            return Ok((Listener::Unix(UnixListener::bind(path)?), self.listen.clone()));
        }
        let address: SocketAddr = self.listen.parse().map_err(io::Error::other)?;
        let listener = TcpListener::from_std(net::listen(address, 1)?.remove(0))?;
        let address = listener.local_addr()?.to_string();
        Ok((Listener::Tcp(listener), address))
    }
}

/// A killed worker leaves its socket file behind.
fn remove_if_stale(path: &str) -> io::Result<()> {
    use std::os::unix::fs::FileTypeExt as _;
    let is_socket = std::fs::metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        std::fs::remove_file(path)?;
    }
    Ok(())
}

impl Listener {
    async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(listener) => Ok(Stream::Tcp(listener.accept().await?.0)),
            Self::Unix(listener) => Ok(Stream::Unix(listener.accept().await?.0)),
        }
    }
}

impl Service {
    async fn serve(self: Arc<Self>, channel: Channel) {
        // A task of its own: like a real worker, it keeps working when its client leaves.
        let service = service_fn(|request| {
            let answer = tokio::spawn(self.clone().answer(request));
            async { Ok::<_, Infallible>(answer.await.unwrap_or_default()) }
        });
        let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
        let _ = server.serve_connection(TokioIo::new(channel), service).await;
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, mut body) = request.into_parts();
        if head.uri.path() == "/healthz" {
            return Response::new("ok\n".into());
        }
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        if self.options.log {
            say(&format!("{} {target}", head.method));
        }
        let mut received = 0;
        while let Some(Ok(frame)) = body.frame().await {
            received += frame.data_ref().map_or(0, Bytes::len);
        }
        let option = |name| {
            let mut query = form_urlencoded::parse(head.uri.query()?.as_bytes());
            query.find(|(key, _)| key == name).map(|(_, value)| value)
        };

        let _slot = self.slots.acquire().await;
        let asked = option("sleep").and_then(|span| humantime::parse_duration(&span).ok());
        let work = asked.unwrap_or(self.options.service);
        if !work.is_zero() {
            sleep(work).await;
        }

        let mut headers = Map::new();
        for name in head.headers.keys() {
            let values = head.headers.get_all(name).iter();
            let values: Vec<_> =
                values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
            headers.insert(name.to_string(), Value::from(values.join(", ")));
        }
        let report = json!({
            "worker": self.name,
            "method": head.method.as_str(),
            "target": target,
            "version": format!("{:?}", head.version),
            "headers": headers,
            "body_bytes": received,
        });
        let mut response = Response::new(format!("{report}\n").into());
        let status = option("status").and_then(|code| code.parse::<StatusCode>().ok());
        *response.status_mut() = status.unwrap_or_default();
        let json = http::HeaderValue::from_static("application/json");
        response.headers_mut().insert(http::header::CONTENT_TYPE, json);
        response
    }
}
