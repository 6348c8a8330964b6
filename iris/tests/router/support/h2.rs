//! HTTP/2 peers with control over each frame.

use std::net::SocketAddr;

use bytes::Bytes;
use h2::RecvStream;
use h2::client::SendRequest;
use h2::server::SendResponse;
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{Mock, WAIT_LIMIT, tls_client};

pub fn block_on<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(WAIT_LIMIT, test).await.unwrap() })
}

pub struct Client(pub SendRequest<Bytes>);

impl Client {
    pub async fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).await.unwrap()).await
    }

    pub async fn connect_tls(address: SocketAddr, name: &'static str) -> Self {
        let connector = tokio_rustls::TlsConnector::from(tls_client(&["h2"]));
        let socket = TcpStream::connect(address).await.unwrap();
        Self::over(connector.connect(name.try_into().unwrap(), socket).await.unwrap()).await
    }

    async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        let mut builder = h2::client::Builder::new();
        builder.initial_connection_window_size(1 << 30).max_header_list_size(1 << 20);
        let (requests, connection) = builder.handshake(io).await.unwrap();
        tokio::spawn(connection);
        Self(requests)
    }

    pub async fn send(&mut self, request: http::request::Builder) -> Response<RecvStream> {
        let (response, _) = self.0.send_request(request.body(()).unwrap(), true).unwrap();
        response.await.unwrap()
    }

    pub async fn get(&mut self, url: &str) -> Response<RecvStream> {
        self.send(Request::get(url)).await
    }
}

pub async fn read(body: &mut RecvStream) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(data) = body.data().await {
        let data = data.unwrap();
        body.flow_control().release_capacity(data.len()).unwrap();
        all.extend(data);
    }
    all
}

/// A cleartext HTTP/2 worker.
pub fn worker<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(Request<RecvStream>, SendResponse<Bytes>) -> F + Send + Sync + 'static,
) -> Mock {
    Mock::new(move |peer| {
        peer.socket.set_nonblocking(true).unwrap();
        block_on(async {
            let mut connection =
                h2::server::handshake(TcpStream::from_std(peer.socket).unwrap()).await.unwrap();
            while let Some(Ok((request, respond))) = connection.accept().await {
                tokio::spawn(serve(request, respond));
            }
        });
    })
}
