//! The whole proxy inside another program, which tells tenants apart by their API keys.
//!
//!     cargo run --example embedded

use std::collections::HashMap;
use std::hash::{BuildHasher as _, RandomState};
use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};

use iris::{Config, Identity, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let workers = [start_worker()?, start_worker()?, start_worker()?];
    let state = tempfile::tempdir()?;
    // A real program reads its seed from a secret, so that tenants keep their shards across runs.
    let seed = RandomState::new().hash_one(());
    let config = Config::from_toml(format!(
        r#"
        seed = "{seed:x}"
        admin.address = "127.0.0.1:0"
        listeners = [{{ address = "127.0.0.1:0" }}]
        tenants.globex.rate_limit = "1/h"

        [pools.api]
        worker_capacity = 1
        layers.host-a = {workers:?}
        "#
    ));

    let keys = HashMap::from([("key-1", "acme"), ("key-2", "globex")]);
    let handle = Server::new(config.state_dir(state.path()))
        .identify(move |incoming| {
            let key = incoming.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
            match key.and_then(|key| keys.get(key)) {
                Some(tenant) => Identity::Tenant(tenant.to_string()),
                None => Identity::Denied,
            }
        })
        .start()?;

    for (key, status, body) in [
        ("key-1", "200", "hello, acme"),
        ("key-2", "200", "hello, globex"),
        ("key-2", "429", "rate limit"),
        ("key-3", "403", "blocked"),
    ] {
        let answer = get(handle.listeners()[0], key)?;
        println!("{key}: {} {}", answer.0, answer.1);
        assert_eq!(answer, (status.to_owned(), body.to_owned()));
    }
    handle.shutdown();
    Ok(())
}

/// It greets the tenant that the proxy names.
fn start_worker() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let named = |line: &String| {
                Some(line.to_lowercase().strip_prefix("x-iris-tenant: ")?.to_owned())
            };
            if let Some(tenant) = head.iter().find_map(named) {
                let body = format!("hello, {tenant}");
                let head = format!("Connection: close\r\nContent-Length: {}", body.len());
                let _ = write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}");
            }
        }
    });
    Ok(address.to_string())
}

/// The status and the body.
fn get(proxy: SocketAddr, key: &str) -> io::Result<(String, String)> {
    let mut stream = TcpStream::connect(proxy)?;
    let mut response = String::new();
    let fields = format!("Host: api.test\r\nAuthorization: Bearer {key}\r\nConnection: close");
    write!(stream, "GET / HTTP/1.1\r\n{fields}\r\n\r\n")?;
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    Ok((head.split(' ').nth(1).unwrap_or_default().to_owned(), body.trim().to_owned()))
}
