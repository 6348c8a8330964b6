//! One unit of work at a time, with its answer checked byte for byte.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bytes::{Buf, Bytes};
use h2::client::SendRequest;
use iris_core::sim::Scenario;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio::net::TcpSocket;
use tokio_rustls::TlsConnector;

use super::workload::{Payload, Workload, WorkloadProtocol};
use crate::backend::BLOCK;
use crate::http::{Connection, field};
use crate::proxy::host;
use crate::tls::Certificate;

const STREAMS_PER_CONNECTION: usize = 8;
const FIELDS: [(&str, &str); 3] =
    [("user-agent", "iris-loadtest"), ("accept", "*/*"), ("accept-encoding", "gzip")];

/// A TCP listener knows tenants by their addresses, which count up from this one.
const FIRST_SOURCE: Ipv4Addr = Ipv4Addr::new(127, 2, 0, 1);

pub trait ClientIo: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> ClientIo for T {}

/// What the clients of one proxy share.
pub struct LoadGenerator {
    address: SocketAddr,
    pub work: Workload,
    pub tenants: usize,
    tls: Option<TlsConnector>,
    fields: String,
}

pub enum BenchClient {
    Http1(Connection<Box<dyn ClientIo>>),
    Http2(SendRequest<Bytes>),
    /// It connects for each request.
    Unconnected,
}

impl LoadGenerator {
    pub fn new(
        address: SocketAddr,
        work: Workload,
        tenants: usize,
        certificate: &Certificate,
    ) -> Result<Arc<Self>> {
        let tls = match work.protocol() {
            WorkloadProtocol::Http | WorkloadProtocol::Tcp => None,
            WorkloadProtocol::Https => Some(certificate.client("http/1.1")?),
            WorkloadProtocol::Http2 => Some(certificate.client("h2")?),
        };
        let mut fields = FIELDS.map(|(name, value)| format!("{name}: {value}\r\n")).concat();
        if work.payload() == Payload::Upload {
            fields += &format!("content-length: {}\r\n", BLOCK.len());
        }
        if !work.keeps_connections() && work.protocol() != WorkloadProtocol::Tcp {
            fields += "connection: close\r\n";
        }
        Ok(Arc::new(Self { address, work, tenants, tls, fields }))
    }

    pub async fn clients(&self, count: usize) -> Result<Vec<BenchClient>> {
        let mut clients = Vec::new();
        for number in 0..count {
            clients.push(match clients.last() {
                _ if !self.work.keeps_connections() => BenchClient::Unconnected,
                Some(BenchClient::Http2(shared)) if number % STREAMS_PER_CONNECTION > 0 => {
                    BenchClient::Http2(shared.clone())
                }
                _ => self.connect(number % self.tenants).await?,
            });
        }
        Ok(clients)
    }

    pub async fn call(&self, client: &mut BenchClient, tenant: usize) -> Result<()> {
        let host = host(tenant);
        let (path, expected) = match self.work.payload() {
            Payload::Small => ("/index.html", host.as_bytes()),
            Payload::Download => ("/block", &BLOCK[..]),
            Payload::Upload => ("/upload", host.as_bytes()),
        };
        let mut rest = Some(expected);
        let compare = |bytes: &[u8]| rest = rest.and_then(|rest| rest.strip_prefix(bytes));
        if let BenchClient::Unconnected = client {
            let mut client = self.connect(tenant).await?;
            self.fetch(&mut client, &host, path, compare).await?;
            self.hang_up(client).await?;
        } else {
            self.fetch(client, &host, path, compare).await?;
        }
        ensure!(rest == Some(&[]), "a response had the wrong body");
        Ok(())
    }

    /// Fails unless the proxy tells a worker all that IRIS does.
    pub async fn check_forwarding(&self) -> Result<()> {
        if self.work.payload() == Payload::Upload {
            let plain = Self { work: Workload::Http1, fields: String::new(), tls: None, ..*self };
            return Box::pin(plain.check_forwarding()).await;
        }
        let mut client = self.connect(0).await?;
        let host = host(0);
        let mut head = Vec::new();
        self.fetch(&mut client, &host, "/head", |bytes| head.extend_from_slice(bytes)).await?;
        let head = String::from_utf8(head)?;
        let tenant = Scenario::tenant_name(0);
        for (name, start) in [
            ("x-forwarded-for", "127."),
            ("x-forwarded-proto", if self.tls.is_some() { "https" } else { "http" }),
            ("x-forwarded-host", &host),
            ("x-iris-tenant", &tenant),
            ("x-request-id", ""),
            ("via", ""),
        ] {
            let is_right = field(&head, name).is_some_and(|value| value.starts_with(start));
            ensure!(is_right, "a worker got no proper {name}:\n{head}");
        }
        Ok(())
    }

    pub async fn connect(&self, tenant: usize) -> Result<BenchClient> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        if self.work.keeps_connections() {
            // Its end is not measured, and after a reset the kernel soon forgets it.
            socket.set_zero_linger()?;
        }
        if self.work.protocol() == WorkloadProtocol::Tcp {
            let source = Ipv4Addr::from_bits(FIRST_SOURCE.to_bits() + tenant as u32);
            socket.bind((source, 0).into())?;
        }
        let socket = socket.connect(self.address).await?;
        let stream: Box<dyn ClientIo> = match &self.tls {
            Some(tls) => Box::new(Box::pin(tls.connect(host(tenant).try_into()?, socket)).await?),
            None => Box::new(socket),
        };
        if self.work.protocol() != WorkloadProtocol::Http2 {
            return Ok(BenchClient::Http1(Connection::new(stream)));
        }
        let (requests, frames) = Box::pin(h2::client::handshake(stream)).await?;
        tokio::spawn(frames);
        Ok(BenchClient::Http2(requests))
    }

    async fn fetch(
        &self,
        client: &mut BenchClient,
        host: &str,
        path: &str,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        match client {
            BenchClient::Http1(connection) => {
                let (method, body) = match self.work.payload() {
                    Payload::Upload => ("POST", &BLOCK[..]),
                    _ => ("GET", &[][..]),
                };
                let head =
                    format!("{method} {path} HTTP/1.1\r\nhost: {host}\r\n{}\r\n", self.fields);
                connection.stream.write_all_buf(&mut Buf::chain(head.as_bytes(), body)).await?;
                let head = connection.head().await?;
                ensure!(head.second_word == "200", "a request got {}", connection.last_head);
                connection.body(head.content_length, take).await
            }
            BenchClient::Http2(requests) => {
                let start = ::http::Request::get(format!("https://{host}{path}"));
                let request =
                    FIELDS.iter().fold(start, |head, field| head.header(field.0, field.1));
                std::future::poll_fn(|cx| requests.poll_ready(cx)).await?;
                let (head, mut body) =
                    requests.send_request(request.body(())?, true)?.0.await?.into_parts();
                ensure!(head.status == 200, "a request got {}", head.status);
                while let Some(data) = body.data().await.transpose()? {
                    body.flow_control().release_capacity(data.len())?;
                    take(&data);
                }
                Ok(())
            }
            BenchClient::Unconnected => None.context("no connection"),
        }
    }

    /// Waits for the proxy's close, so that its cost falls within the measurement.
    async fn hang_up(&self, client: BenchClient) -> Result<()> {
        let BenchClient::Http1(Connection { mut stream, .. }) = client else { return Ok(()) };
        if self.work.protocol() == WorkloadProtocol::Tcp {
            stream.shutdown().await?;
        }
        ensure!(!matches!(stream.read(&mut [0]).await, Ok(1..)), "bytes followed a response");
        Ok(())
    }
}
