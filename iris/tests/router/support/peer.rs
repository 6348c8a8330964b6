//! A blocking HTTP/1.1 peer that sends exactly the bytes it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use super::WAIT_LIMIT;

pub trait Io: Read + Write + Send {}
impl<T: Read + Write + Send> Io for T {}

pub struct Peer {
    pub io: BufReader<Box<dyn Io>>,
    pub socket: TcpStream,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
    pub trailers: String,
}

impl Peer {
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap(), |socket| Box::new(socket))
    }

    pub fn connect_tls(address: SocketAddr, name: &str, config: Arc<ClientConfig>) -> Self {
        let session = ClientConnection::new(config, name.to_owned().try_into().unwrap()).unwrap();
        Self::over(TcpStream::connect(address).unwrap(), |socket| {
            Box::new(StreamOwned::new(session, socket))
        })
    }

    pub fn over(socket: TcpStream, wrap: impl FnOnce(TcpStream) -> Box<dyn Io>) -> Self {
        socket.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        socket.set_write_timeout(Some(WAIT_LIMIT)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { io: BufReader::new(wrap(socket.try_clone().unwrap())), socket }
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.io.get_mut().write_all(bytes.as_ref()).and_then(|()| self.io.get_mut().flush()).is_ok()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        assert!(self.try_send(bytes), "the other side has closed");
        self
    }

    pub fn reset(self) {
        socket2::SockRef::from(&self.socket).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }

    pub fn half_close(&mut self) -> &mut Self {
        self.socket.shutdown(Shutdown::Write).unwrap();
        self
    }

    #[track_caller]
    pub fn get(&mut self, host: &str, target: &str) -> Message {
        self.send(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")).response()
    }

    #[track_caller]
    pub fn response(&mut self) -> Message {
        self.message().expect("a whole response")
    }

    /// `None` if the connection ends first.
    pub fn message(&mut self) -> Option<Message> {
        let head = self.head()?;
        self.body(head)
    }

    pub fn head(&mut self) -> Option<Message> {
        Some(Message { head: self.section()?, body: Vec::new(), trailers: String::new() })
    }

    pub fn body(&mut self, mut message: Message) -> Option<Message> {
        if let Some(length) = message.field("content-length") {
            message.body = self.exactly(length.parse().unwrap())?;
        } else if message.field("transfer-encoding").is_some() {
            while let Some(chunk) = Some(self.chunk()?).filter(|chunk| !chunk.is_empty()) {
                message.body.extend(chunk);
            }
            message.trailers = self.section()?;
        }
        Some(message)
    }

    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        let size = usize::from_str_radix(self.line()?.trim(), 16).unwrap();
        let chunk = self.exactly(size)?;
        (size == 0 || self.line()? == "\r\n").then_some(chunk)
    }

    pub fn exactly(&mut self, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.io.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    pub fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.io.read_line(&mut line).ok().filter(|_| line.ends_with('\n')).map(|_| line)
    }

    /// All that comes until the other side closes or resets.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let error = self.io.read_to_end(&mut bytes).err().map(|error| error.kind());
        assert_ne!(error, Some(std::io::ErrorKind::WouldBlock), "the connection stayed open");
        bytes
    }

    fn section(&mut self) -> Option<String> {
        let mut section = String::new();
        while let Some(line) = Some(self.line()?).filter(|line| line != "\r\n") {
            section += &line;
        }
        Some(section)
    }
}

impl Message {
    pub fn start(&self) -> &str {
        self.head.lines().next().unwrap()
    }

    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub fn fields(&self, name: &str) -> Vec<&str> {
        let fields = self.head.lines().filter_map(|line| line.split_once(": "));
        fields.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let values = self.fields(name);
        assert!(values.len() < 2, "{name} is repeated in {}", self.head);
        values.first().copied()
    }

    /// The status, and the reason that the router gives in `Proxy-Status`.
    pub fn refusal(&self) -> (u16, &str) {
        let reason = self.field("proxy-status").and_then(|status| status.split('"').nth(1));
        (self.status(), reason.unwrap_or_default())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("{}{}", self.head, self.text()))
    }
}
