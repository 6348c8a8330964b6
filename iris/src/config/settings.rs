//! The tables that need no check beyond their own values: `[limits]`, `[timeouts]`, `[reload]`
//! and `[log]`.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::values::{self, Count};

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// By default, what the descriptor limit allows.
    pub connections: Option<Count>,
    /// By default, half of `connections`.
    pub connections_per_tenant: Option<Count>,
    #[serde(deserialize_with = "values::head_size")]
    pub head_size: usize,
    pub header_count: Count<1, 1000>,
    #[serde(deserialize_with = "values::head_size")]
    pub hello_size: usize,
    #[serde(deserialize_with = "values::buffer_size")]
    pub body_buffer: usize,
    pub http2_streams: Count<1, 4096>,
    pub http2_resets: Count,
    pub active_tenants: Count,
    #[serde(deserialize_with = "values::cache_size")]
    pub tenant_cache: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: None,
            connections_per_tenant: None,
            head_size: 64 * 1024,
            header_count: Count(128),
            hello_size: 16 * 1024,
            body_buffer: 64 * 1024,
            http2_streams: Count(128),
            http2_resets: Count(500),
            active_tenants: Count(200_000),
            tenant_cache: 256 << 20,
        }
    }
}

/// Waits for clients.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(deserialize_with = "values::duration")]
    pub handshake: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub head: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub body: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub idle: Duration,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub drain: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            handshake: Duration::from_secs(10),
            head: Duration::from_secs(10),
            body: Duration::from_secs(30),
            // Longer than the 60 s that common cloud balancers keep a connection for.
            idle: Duration::from_secs(75),
            // Shorter than the 30 s after which Kubernetes kills a pod.
            drain: Duration::from_secs(25),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reload {
    pub watch: bool,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub bake: Duration,
    pub generations: Count<1, 100_000>,
    /// For each tenant.
    #[serde(deserialize_with = "values::taster_time")]
    pub taster_time: Duration,
    #[serde(deserialize_with = "values::taster_size")]
    pub taster_memory: usize,
}

impl Default for Reload {
    fn default() -> Self {
        Self {
            watch: true,
            bake: Duration::from_secs(30),
            generations: Count(100),
            taster_time: Duration::from_secs(5),
            taster_memory: 512 << 20,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
    /// A file, or `-` for standard output.
    pub access: Option<PathBuf>,
}

impl Log {
    pub const STDOUT: &str = "-";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}
