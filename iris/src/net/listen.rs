//! Listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// Finds clients that vanished from a silent stream long before the stream's own timeout.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(15));

/// Opens `copies` sockets on one address, among which the kernel spreads connections.
pub fn listen(address: SocketAddr, copies: usize) -> io::Result<Vec<TcpListener>> {
    // The first binds before it allows sharing, so a port that another process holds is an error.
    let first = socket(address)?;
    first.set_reuse_address(address.port() != 0)?;
    first.bind(&address.into())?;
    first.set_reuse_address(true)?;
    first.set_reuse_port(copies > 1)?;
    first.listen(BACKLOG)?;
    let bound = first.local_addr()?;

    let mut sockets = vec![first.into()];
    for _ in 1..copies {
        let copy = socket(address)?;
        copy.set_reuse_address(true)?;
        copy.set_reuse_port(true)?;
        copy.bind(&bound)?;
        copy.listen(BACKLOG)?;
        sockets.push(copy.into());
    }
    Ok(sockets)
}

/// Accepted sockets inherit these options, which saves system calls on each.
fn socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}
