//! One request with a small answer, for probes and the command line. Not part of the data path.

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::JoinSet;

use super::BufferedStream;

pub struct Fetched {
    pub status: StatusCode,
    /// The head's fields and the trailers.
    pub fields: HeaderMap,
    /// Cut off at the limit.
    pub body: Vec<u8>,
}

/// Speaks the HTTP version that `request` has. The caller bounds the time.
pub async fn fetch(
    stream: BufferedStream,
    request: Request<Full<Bytes>>,
    limit: usize,
) -> hyper::Result<Fetched> {
    // Dropping the set closes the connection.
    let io = TokioIo::new(stream);
    let mut driver = JoinSet::new();
    let response = if request.version() == http::Version::HTTP_2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
        driver.spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(io).await?;
        driver.spawn(connection);
        sender.send_request(request).await?
    };
    collect(response, limit).await
}

async fn collect(response: http::Response<Incoming>, limit: usize) -> hyper::Result<Fetched> {
    let (head, mut body) = response.into_parts();
    let mut fetched = Fetched { status: head.status, fields: head.headers, body: Vec::new() };
    while fetched.body.len() < limit
        && let Some(frame) = body.frame().await
    {
        match frame?.into_data() {
            Ok(data) => fetched.body.extend_from_slice(&data),
            Err(other) => fetched.fields.extend(other.into_trailers().unwrap_or_default()),
        }
    }
    Ok(fetched)
}
