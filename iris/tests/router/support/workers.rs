use std::io::{BufRead as _, BufReader};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use super::{Message, Peer, WAIT_LIMIT, iris, wait_until};

/// A loopback address that no other test will be given, where nothing listens yet.
pub fn unused_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [high, low, ..] = std::process::id().to_le_bytes();
    format!("127.{}.{low}.{}:18000", high | 1, NEXT.fetch_add(1, SeqCst))
}

/// A process of `iris demo worker`.
pub struct Sample {
    child: Child,
    requests: Option<JoinHandle<Vec<String>>>,
    pub address: String,
}

impl Sample {
    pub fn start() -> Self {
        Self::at("127.0.0.1:0", &[])
    }

    pub fn at(address: &str, flags: &[&str]) -> Self {
        let mut command = iris(&std::env::temp_dir());
        command.args(["demo", "worker", "--tethered", "--log", "--listen", address]).args(flags);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let address = lines.next().unwrap().strip_prefix("listening on ").unwrap().to_owned();
        Self { child, requests: Some(thread::spawn(|| lines.collect())), address }
    }

    /// Kills it outright, and returns the method and target of each request that had reached it.
    pub fn kill(&mut self) -> Vec<String> {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.requests.take().map(|reader| reader.join().unwrap()).unwrap_or_default()
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A worker whose every byte the test writes.
pub struct Mock {
    pub address: String,
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<Message>>>,
    stopped: Arc<AtomicBool>,
}

impl Mock {
    /// Runs `serve` for each connection that sends anything, which leaves out TCP probes.
    pub fn new(serve: impl Fn(Peer) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            address: listener.local_addr().unwrap().to_string(),
            connections: Arc::default(),
            requests: Arc::default(),
            stopped: Arc::default(),
        };
        let serve = Arc::new(serve);
        let connections = mock.connections.clone();
        let stopped = mock.stopped.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                let serve = serve.clone();
                let connections = connections.clone();
                thread::spawn(move || {
                    if socket.peek(&mut [0]).is_ok_and(|size| size > 0) {
                        connections.fetch_add(1, SeqCst);
                        serve(Peer::over(socket, |socket| Box::new(socket)));
                    }
                });
            }
        });
        mock
    }

    /// Keeps each whole request and sends what `answer` makes of it. An empty answer closes.
    pub fn answering<A: AsRef<[u8]>>(
        answer: impl Fn(&Message) -> A + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<Message>>>::default();
        let kept = requests.clone();
        let mut mock = Self::new(move |mut peer| {
            while let Some(request) = peer.message() {
                kept.lock().unwrap().push(request.clone());
                let answer = answer(&request);
                if answer.as_ref().is_empty() || !peer.try_send(answer) {
                    break;
                }
            }
        });
        mock.requests = requests;
        mock
    }

    /// Answers with the tenant's name, after `prefix`.
    pub fn echoing(prefix: &'static str) -> Self {
        Self::answering(move |request| {
            let body = format!("{prefix}{}", request.field("x-iris-tenant").unwrap_or_default());
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        })
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn requests(&self) -> Vec<Message> {
        self.requests.lock().unwrap().clone()
    }

    pub fn last(&self) -> Message {
        self.requests().pop().unwrap()
    }

    pub fn await_requests(&self, count: usize) {
        wait_until("the worker has the requests", || self.requests().len() >= count);
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

/// Holds one side of a test back until the other opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn pair() -> (Self, Self) {
        let gate = Self::default();
        (gate.clone(), gate)
    }

    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    #[track_caller]
    pub fn pass(&self) {
        let open = self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), WAIT_LIMIT, |open| !*open);
        assert!(*open.unwrap().0, "the gate stayed shut");
    }
}
