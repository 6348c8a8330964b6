//! The state of one attempt: the transfer advances it, and it decides whether a retry is safe.

use std::time::Duration;

use http::StatusCode;
use iris_core::Time;
use iris_wire::grpc;
use iris_wire::http::Framing;

use super::spooling::SpoolState;
use crate::proxy::request::Request;

/// What is kept of a response's head.
#[derive(Clone, Copy)]
pub struct ResponseSummary {
    pub status: StatusCode,
    pub keeps_alive: bool,
    pub framing: Framing,
    pub is_event_stream: bool,
    pub utilization: Option<f32>,
    /// A call that fails at once has it in its head.
    pub grpc_status: Option<grpc::Status>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upload {
    /// From the spool file.
    Unspooling,
    Reading,
    Flushing,
    Done,
    /// The worker stopped reading. It may have answered all the same, with a 413 for example.
    Refused,
}

impl Upload {
    /// Once all that the router has of the body is queued.
    pub fn after_buffered(request: &Request) -> Self {
        if request.is_whole { Self::Flushing } else { Self::Reading }
    }
}

/// How far an attempt has got.
pub struct AttemptState {
    pub sent: Time,
    /// Its connection has carried a request before.
    pub is_reused: bool,
    /// Its connection is new, and the worker had others.
    pub had_company: bool,
    pub is_grpc: bool,
    pub spool: SpoolState,
    /// When a gRPC call will count as a stream.
    pub stream_at: Option<Time>,
    pub upload: Upload,
    /// Some of the body was taken from the client and not kept.
    pub consumed_body: bool,
    pub interim_heads: u8,
    pub answer: Option<ResponseSummary>,
    pub overdue_after: Option<Duration>,
    /// For a request that can be hedged: how long until the next look, and how long it has waited.
    pub hedge_after: Option<Duration>,
    pub waited: Duration,
    pub holding: bool,
    pub worker_blocked: bool,
    pub client_blocked: bool,
    pub half_closed: bool,
    /// Something has moved since the timer was last set.
    pub moved: bool,
}

impl AttemptState {
    pub fn new(
        request: &Request,
        sent: Time,
        is_reused: bool,
        overdue_after: Option<Duration>,
    ) -> Self {
        Self {
            sent,
            is_reused,
            had_company: false,
            is_grpc: false,
            spool: SpoolState::default(),
            stream_at: None,
            upload: if request.spooled.is_some() {
                Upload::Unspooling
            } else {
                Upload::after_buffered(request)
            },
            consumed_body: false,
            interim_heads: 0,
            answer: None,
            overdue_after,
            hedge_after: overdue_after.filter(|_| request.is_safe()),
            waited: Duration::ZERO,
            holding: false,
            worker_blocked: false,
            client_blocked: false,
            half_closed: false,
            moved: true,
        }
    }
}
