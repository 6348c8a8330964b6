//! The rows of the benchmark: the traffic of each, and what IRIS aims for.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

/// Rows that open many connections lie apart, so that the kernel forgets one's before the next.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// A connection for each HTTP/1.1 request
    Connections,
    /// Small HTTP/1.1 requests on kept connections
    Http1,
    /// The same over TLS
    Tls,
    /// Small HTTP/2 requests over TLS
    Http2,
    /// A full TLS handshake for each request
    Handshakes,
    /// 1 MB responses
    Download,
    /// 1 MB requests
    Upload,
    /// 1 MB responses through a TCP relay
    L4Bulk,
    /// A relayed TCP connection for each small exchange
    L4Connections,
    /// The p99 latency added at half of the better peer's peak rate, in an open loop
    Latency,
    /// IRIS with many active tenants, against itself with 1,000, both with shared worker connections
    Tenants,
    /// So many tenants that few worker connections can be reused, against nginx without keep-alive
    LongTail,
    /// Memory per idle connection
    Idle,
    /// Memory per idle TLS connection
    IdleTls,
    /// How evenly two threads of IRIS share connections
    Threads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkloadProtocol {
    Http,
    Https,
    Http2,
    Tcp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    Small,
    Download,
    Upload,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Threshold {
    /// The most that IRIS may cost against the best of the others.
    Ratio(f64),
    /// The most that IRIS's own figure may be.
    Figure(f64),
}

impl Workload {
    pub fn protocol(self) -> WorkloadProtocol {
        match self {
            Self::Tls | Self::Handshakes | Self::IdleTls => WorkloadProtocol::Https,
            Self::Http2 => WorkloadProtocol::Http2,
            Self::L4Bulk | Self::L4Connections => WorkloadProtocol::Tcp,
            _ => WorkloadProtocol::Http,
        }
    }

    pub fn payload(self) -> Payload {
        match self {
            Self::Download | Self::L4Bulk => Payload::Download,
            Self::Upload => Payload::Upload,
            _ => Payload::Small,
        }
    }

    pub fn keeps_connections(self) -> bool {
        !matches!(self, Self::Connections | Self::Handshakes | Self::L4Connections)
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency => "µs added to p99",
            Self::Idle | Self::IdleTls => "KiB per connection",
            Self::Threads => "% of connections on the busier thread",
            _ if self.keeps_connections() => "CPU µs per request",
            _ => "CPU µs per connection",
        }
    }

    pub fn target(self) -> Threshold {
        match self {
            Self::Http1 | Self::Http2 => Threshold::Ratio(0.85),
            Self::Tls => Threshold::Ratio(0.75),
            Self::Handshakes => Threshold::Ratio(0.5),
            Self::Tenants => Threshold::Ratio(1.15),
            Self::Idle => Threshold::Figure(1.5),
            Self::IdleTls => Threshold::Figure(10.0),
            Self::Threads => Threshold::Figure(55.0),
            _ => Threshold::Ratio(1.0),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
