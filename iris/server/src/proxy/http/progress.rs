//! The state of one attempt: the pump advances it, and it decides whether a retry is safe.

use std::time::Duration;

use http::StatusCode;
use iris_wire::http::Framing;

use super::outbound::Outbound;

/// What is kept of a response's head.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) keeps_alive: bool,
    pub(super) framing: Framing,
    pub(super) is_event_stream: bool,
    pub(super) utilization: Option<f32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Upload {
    Reading,
    Flushing,
    Done,
    /// The worker stopped reading. It may have answered all the same, with a 413 for example.
    Refused,
}

/// How far an attempt has got.
pub(super) struct Progress {
    pub(super) upload: Upload,
    /// Some of the body was taken from the client and not kept.
    pub(super) consumed_body: bool,
    pub(super) interim_heads: u8,
    pub(super) answer: Option<Answer>,
    /// The client may have seen some of the final response.
    pub(super) committed: bool,
    pub(super) overdue_after: Option<Duration>,
    /// For a request that can be rescued: how long until the next look, and how long it has waited.
    pub(super) patience: Option<Duration>,
    pub(super) waited: Duration,
    pub(super) holding: bool,
    pub(super) worker_blocked: bool,
    pub(super) client_blocked: bool,
    pub(super) half_closed: bool,
    /// Something has moved since the timer was last set.
    pub(super) moved: bool,
}

impl Progress {
    pub(super) fn new(request: &Outbound, patience: Option<Duration>) -> Self {
        Self {
            upload: if request.is_whole { Upload::Flushing } else { Upload::Reading },
            consumed_body: false,
            interim_heads: 0,
            answer: None,
            committed: false,
            overdue_after: patience,
            patience: patience.filter(|_| request.is_replayable()),
            waited: Duration::ZERO,
            holding: false,
            worker_blocked: false,
            client_blocked: false,
            half_closed: false,
            moved: true,
        }
    }
}
