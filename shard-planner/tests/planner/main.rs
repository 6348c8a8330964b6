//! The planner, through its library and its binary.

mod audit;
mod commands;
mod diff;
mod html;
mod odds;
mod recommend;
mod sampling;
mod simulate;
mod traffic;

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const SEED: &str = "a-seed-that-is-never-shown";

/// A folder in which the binary runs.
struct Folder(TempDir);

struct CommandOutput {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).expect("a file is written");
        self
    }

    fn run(&self, arguments: &str) -> CommandOutput {
        let mut command = Command::new(env!("CARGO_BIN_EXE_shard-planner"));
        command.args(arguments.split(' ')).current_dir(&self.0).env_remove("IRIS_SEED");
        let output = command.output().expect("the binary runs");
        let text = |bytes| String::from_utf8(bytes).expect("output in UTF-8");
        let stdout = text(output.stdout);
        let stderr = text(output.stderr);
        assert!(!stdout.contains(SEED) && !stderr.contains(SEED));
        CommandOutput { status: output.status.code(), stdout, stderr }
    }

    fn text(&self, arguments: &str) -> String {
        let run = self.run(arguments);
        assert_eq!(run.status, Some(0), "{arguments}: {}", run.stderr);
        run.stdout
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json"))).expect("JSON")
    }

    #[track_caller]
    fn assert_refused(&self, arguments: &str, message: &str) {
        let run = self.run(arguments);
        assert_eq!(run.status, Some(2), "{arguments}: {}", run.stderr);
        assert!(run.stderr.contains(message), "{arguments}: {}", run.stderr);
        assert_eq!(run.stdout, "");
    }
}

/// The pool `web`, whose layer `l0` holds `10.0.0.1:8001` and up, followed by `rest`.
fn config(layers: &[u32], rest: &str) -> String {
    let layer = |(n, workers)| format!("l{n} = [\"10.0.{n}.1:8001-{}\"]\n", 8000 + workers);
    let layers: String = layers.iter().enumerate().map(layer).collect();
    format!(
        "seed = \"{SEED}\"\n[[listeners]]\naddress = \"127.0.0.1:8080\"\npool = \"web\"\n\
         [pools.web.layers]\n{layers}{rest}"
    )
}

/// The tenants `t0`, `t1` and so on.
fn tenants(count: usize) -> String {
    (0..count).map(|n| format!("[tenants.t{n}]\nhosts = [\"t{n}.example.com\"]\n")).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, relative: f64) {
    assert!((actual - expected).abs() <= expected.abs() * relative, "{actual} is not {expected}");
}
