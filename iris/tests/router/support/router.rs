use std::fs;
use std::io::{BufRead as _, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

use super::{AUTHORITY, Message, Peer, listener, pool, wait_until};

const IRIS: &str = env!("CARGO_BIN_EXE_iris");
const PREAMBLE: &str = "seed = 'test'\nthreads = 2\nstate_dir = 'state'\n\
    admin.address = '127.0.0.1:0'\nlog.format = 'json'\n";

/// The binary, in a folder that is also its home.
pub fn iris(folder: &Path) -> Command {
    isolated(Command::new(IRIS), folder)
}

fn isolated(mut command: Command, folder: &Path) -> Command {
    command.current_dir(folder).env_clear().env("HOME", folder).stdin(Stdio::null());
    command
}

/// A folder with `iris.toml`, `ca.pem`, and `default.pem` for `*.x.test` and `localhost`.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
}

impl Setup {
    pub fn new(config: &str) -> Self {
        let setup = Self { folder: TempDir::new().unwrap().into() };
        setup.configure(config);
        setup.file("ca.pem", AUTHORITY.pem()).certificate("default.pem", &["*.x.test", "localhost"])
    }

    pub fn configure(&self, config: &str) {
        self.write("iris.toml", format!("{PREAMBLE}{config}"));
    }

    /// A router that watches it never sees it half written.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn certificate(self, file: &str, names: &[&str]) -> Self {
        self.file(file, AUTHORITY.issue(names).concat())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = iris(self.folder.path());
        command.args(arguments);
        command
    }

    /// The exit status, and all that was printed.
    pub fn run(&self, arguments: &[&str]) -> (i32, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
    }

    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_slice(&self.command(arguments).arg("--json").output().unwrap().stdout)
            .unwrap()
    }

    pub fn start(self) -> Router {
        let command = self.command(&["run"]);
        self.launch(command).ready()
    }

    pub fn start_with_descriptors(self, limit: usize) -> Router {
        let command = self.shell(&format!("ulimit -n {limit} && exec \"$0\" run"));
        self.launch(command).ready()
    }

    /// `$0` is the binary.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = isolated(Command::new("/bin/sh"), self.folder.path());
        command.args(["-c", script, IRIS]);
        command
    }

    /// Standard output is a pipe that nobody reads.
    pub fn launch(self, mut command: Command) -> Router {
        let mut child =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::default();
        let mut router = Router { child, log: Arc::clone(&log), setup: self };
        std::thread::spawn(move || {
            lines.map_while(Result::ok).for_each(|line| log.lock().unwrap().push(line))
        });
        wait_until("the router serves", || {
            assert!(router.child.try_wait().unwrap().is_none(), "the router has exited");
            router.has_served()
        });
        router
    }
}

pub struct Router {
    child: Child,
    log: Arc<Mutex<Vec<String>>>,
    pub setup: Setup,
}

impl Router {
    pub fn start(config: &str) -> Self {
        Setup::new(config).start()
    }

    /// One `http` listener before one worker.
    pub fn before(worker: &str, pool_keys: &str) -> Self {
        Self::start(&(listener("http", "") + &pool(pool_keys, &[worker])))
    }

    pub fn address(&self, listener: usize) -> SocketAddr {
        self.events("listening")[listener]["address"].as_str().unwrap().parse().unwrap()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.events("serving")[0]["admin"].as_str().unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> Peer {
        Peer::connect(self.address(0))
    }

    #[track_caller]
    pub fn get(&self, host: &str, target: &str) -> Message {
        self.connect().get(host, target)
    }

    pub fn admin(&self, method: &str, path: &str) -> Message {
        self.send_admin(method, path, "").expect("an answer")
    }

    /// `None` if the router died first.
    pub fn send_admin(&self, method: &str, path: &str, body: &str) -> Option<Message> {
        let token = fs::read_to_string(self.setup.path("state/admin.token")).unwrap_or_default();
        let token = token.trim();
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let socket = std::net::TcpStream::connect(self.admin_address()).ok()?;
        let mut peer = Peer::over(socket, |socket| Box::new(socket));
        peer.try_send(request);
        peer.message()
    }

    pub fn put(&self, tenant: &str, keys: Value) -> Message {
        self.send_admin("PUT", &format!("/v1/tenants/{tenant}"), &keys.to_string()).unwrap()
    }

    pub fn config(&self) -> Value {
        self.api("/v1/config")
    }

    /// The kinds of all events so far.
    pub fn event_kinds(&self) -> Vec<String> {
        let events = self.api("/v1/events");
        events["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["kind"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The tenant that an [echoing](super::Mock::echoing) worker was told of, or else the status.
    pub fn tenant_of(&self, host: &str) -> String {
        let response = self.get(host, "/");
        if response.status() == 200 {
            response.text().to_owned()
        } else {
            response.status().to_string()
        }
    }

    #[track_caller]
    pub fn reload(&self) {
        let (status, output) = self.setup.run(&["reload"]);
        assert_eq!(status, 0, "{output}");
    }

    pub fn supervisor(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn serving(&self) -> Pid {
        Pid::from_raw(self.config()["pid"].as_i64().unwrap() as i32).unwrap()
    }

    /// Kills the serving process, and waits for the next.
    pub fn crash(&self) {
        self.end_serving(Signal::KILL);
    }

    /// Ends the serving process with a signal, and waits for the next.
    pub fn end_serving(&self, signal: Signal) {
        let starts = self.events("serving").len();
        kill_process(self.serving(), signal).unwrap();
        wait_until("another process serves", || self.events("serving").len() > starts);
    }

    pub fn stop(mut self) -> Setup {
        self.signal(Signal::TERM);
        assert!(self.exit_status().success());
        self.setup.clone()
    }

    pub fn api(&self, path: &str) -> Value {
        self.admin("GET", path).json()
    }

    pub fn worker(&self, number: usize) -> Value {
        self.api("/v1/workers")["workers"][number].take()
    }

    #[track_caller]
    pub fn await_worker(&self, number: usize, key: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until(&format!("worker {number} has {key} = {value}"), || {
            self.worker(number)[key] == value
        });
    }

    /// The values of the series whose name and labels start like this.
    pub fn series(&self, start: &str) -> Vec<u64> {
        let metrics = self.admin("GET", "/metrics");
        let lines = metrics.text().lines().filter(|line| line.starts_with(start));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    pub fn metric(&self, start: &str) -> u64 {
        self.series(start).iter().sum()
    }

    #[track_caller]
    pub fn await_errors(&self, reason: &str, count: u64) {
        let series = format!("iris_errors_total{{reason=\"{reason}\"}}");
        wait_until(&format!("{series} is {count}"), || self.metric(&series) == count);
    }

    pub fn log(&self) -> Vec<String> {
        self.log.lock().unwrap().clone()
    }

    pub fn events(&self, message: &str) -> Vec<Value> {
        let events =
            self.log().into_iter().filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        events.filter(|event| event["message"] == message).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Ends it outright, and gives back its folder.
    pub fn kill(self) -> Setup {
        self.setup.clone()
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_until("the router exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    fn has_served(&self) -> bool {
        !self.events("serving").is_empty()
    }

    pub fn ready(self) -> Self {
        wait_until("the router is ready", || self.admin("GET", "/ready").status() == 200);
        self
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        let lock = fs::File::open(self.setup.path("state/lock"));
        if let (Ok(lock), true) = (lock, self.has_served()) {
            // Another router may have adopted its serving process.
            if !self.log().iter().any(|line| line.contains("supervisor_lost")) {
                wait_until("all its processes have ended", || lock.try_lock().is_ok());
            }
        }
        let log = self.log().join("\n");
        if std::thread::panicking() {
            eprintln!("{log}");
        } else {
            assert!(!log.contains("this is a bug"), "{log}");
        }
    }
}
