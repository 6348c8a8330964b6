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
        setup
            .file("iris.toml", format!("{PREAMBLE}{config}"))
            .file("ca.pem", AUTHORITY.pem())
            .certificate("default.pem", &["*.x.test", "localhost"])
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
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
        let mut command = isolated(Command::new("/bin/sh"), self.folder.path());
        command.args(["-c", &format!("ulimit -n {limit} && exec \"$0\" run"), IRIS]);
        self.launch(command).ready()
    }

    /// Standard output is a pipe that nobody reads.
    pub fn launch(self, mut command: Command) -> Router {
        let mut child =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) = (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::default());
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
        let token = fs::read_to_string(self.setup.path("state/admin.token")).unwrap_or_default();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n\r\n",
            token.trim()
        );
        Peer::connect(self.admin_address()).send(head).response()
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

    fn ready(self) -> Self {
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
            wait_until("all its processes have ended", || lock.try_lock().is_ok());
        }
        let log = self.log().join("\n");
        if std::thread::panicking() {
            eprintln!("{log}");
        } else {
            assert!(!log.contains("this is a bug"), "{log}");
        }
    }
}
