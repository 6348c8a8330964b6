//! The server's side of a client's connection. It reads heads, and hands each to the pipeline.

mod handshake;
mod http1;
mod http2;
mod preface;
mod task_pool;

use std::net::SocketAddr;
use std::rc::Rc;

use iris_config::Protocol;
use tokio::net::TcpStream;

use super::connection::Connection;
use super::listener::ListenerHandle;
use super::tracker::ConnectionHandle;
use crate::net::{BufferedStream, Stream, boxed};
use crate::state::ConnectionPermit;

/// An idle HTTP/1 connection costs the size of this future, so all else that it awaits is boxed.
pub fn serve(
    listener: Rc<ListenerHandle>,
    handle: ConnectionHandle,
    permit: ConnectionPermit,
    stream: TcpStream,
    peer: SocketAddr,
) -> impl Future<Output = ()> {
    let current = listener.current();
    let has_handshake =
        current.config().protocol != Protocol::Http || current.config().proxy_protocol;
    let connection = Rc::new(Connection::new(listener, handle, permit, &stream, peer));
    async move {
        let mut connection = connection;
        let mut channel = BufferedStream::new(Stream::Tcp(stream));
        if has_handshake {
            match boxed(|| handshake::serve(connection, channel)).await {
                Some(http1) => (connection, channel) = http1,
                None => return,
            }
        }
        http1::serve(connection, channel).await;
    }
}
