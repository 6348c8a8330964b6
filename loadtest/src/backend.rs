//! Workers inside this process that cost next to nothing, so that the proxy is what is measured.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::io::AsyncWriteExt as _;
use tokio::net::{TcpListener, TcpStream};
use xxhash_rust::xxh3::Xxh3;

use crate::http::Connection;

const SMALL: &[u8] = b"HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
    Content-Type: text/plain\r\nContent-Length: 13\r\n\r\nhello, world\n";

/// Starts one worker. `/noise/N` gives N bytes of noise, and `/digest` its request body's digest.
pub async fn start() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream));
        }
    });
    Ok(address)
}

async fn serve(stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let mut connection = Connection::new(stream);
    loop {
        let head = connection.head().await?;
        if let Some(size) = head.second_word.strip_prefix("/noise/") {
            let start = format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n");
            connection.stream.write_all(start.as_bytes()).await?;
            send_noise(&mut connection.stream, size.parse()?).await?;
        } else if head.second_word == "/digest" {
            let digest = receive_digest(&mut connection, head.content_length).await?;
            let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: 16\r\n\r\n{digest:016x}");
            connection.stream.write_all(answer.as_bytes()).await?;
        } else {
            connection.body(head.content_length, |_| ()).await?;
            connection.stream.write_all(SMALL).await?;
        }
    }
}

/// The same bytes every time, with no repeats. Returns their digest.
pub async fn send_noise(stream: &mut TcpStream, mut left: u64) -> Result<u64> {
    let (mut rng, mut digest, mut block) =
        (fastrand::Rng::with_seed(1), Xxh3::new(), vec![0; 1 << 18]);
    while left > 0 {
        block.truncate(left.min(block.len() as u64) as usize);
        rng.fill(&mut block);
        digest.update(&block);
        stream.write_all(&block).await?;
        left -= block.len() as u64;
    }
    Ok(digest.digest())
}

pub async fn receive_digest(connection: &mut Connection, size: u64) -> Result<u64> {
    let mut digest = Box::new(Xxh3::new());
    connection.body(size, |bytes| digest.update(bytes)).await?;
    Ok(digest.digest())
}
