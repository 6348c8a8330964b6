//! Responses that the router makes itself.

use std::cell::Cell;
use std::time::{SystemTime, UNIX_EPOCH};

use http::StatusCode;
use iris_core::Rng;
use iris_wire::http::{Field, Response, Version};

use super::end::Client;
use crate::proxy::reason::Reason;

/// Spread, so that refused clients do not all come back at once.
const RETRY_AFTER_SECONDS: std::ops::RangeInclusive<u8> = 1..=5;

type HttpDate = [u8; 29];

/// Queues the response for `reason`, and returns the size of its body.
pub(super) fn refuse(
    client: &mut dyn Client,
    reason: Reason,
    location: Option<&str>,
    is_head: bool,
    rng: &mut Rng,
) -> usize {
    let (body, proxy_status) = (reason.explanation(), reason.proxy_status());
    let (length, wait) = (body.len().to_string(), rng.u8(RETRY_AFTER_SECONDS).to_string());
    let fields = [
        ("Content-Type", Some("text/plain; charset=utf-8")),
        ("Content-Length", Some(&length)),
        ("Proxy-Status", Some(&proxy_status)),
        ("Retry-After", matches!(reason.status(), 429 | 503).then_some(&wait)),
        ("Location", location),
        ("Cache-Control", reason.is_error().then_some("no-store")),
    ];
    let fields: Vec<_> = (fields.into_iter())
        .filter_map(|(name, value)| Some(Field { name, value: value?.as_bytes() }))
        .collect();
    if reason.closes_connection() {
        client.close_afterwards();
    }
    let status = StatusCode::from_u16(reason.status()).unwrap_or(StatusCode::BAD_GATEWAY);
    let head = Response::new(status, Version::Http11, &fields, is_head);
    if head.and_then(|head| client.send_head(&head)).is_err() {
        client.abort();
        return 0;
    }
    let body = if is_head { "" } else { &body };
    client.end().send_data(body.as_bytes());
    client.end().send_end(None);
    body.len()
}

/// Queues a `100 Continue`.
pub(super) fn invite_body(client: &mut dyn Client) {
    let head = Response::new(StatusCode::CONTINUE, Version::Http11, &[], false);
    // A head without fields has nothing that could be invalid.
    let _ = head.and_then(|head| client.send_head(&head));
}

/// The `Date` to add to a final response that has none (RFC 9110 section 6.6.1).
pub(super) fn date_for(response: &Response<'_>) -> Option<HttpDate> {
    thread_local! {
        static LAST: Cell<(u64, HttpDate)> = const { Cell::new((0, [0; 29])) };
    }
    if response.has_date || response.status.is_informational() {
        return None;
    }
    let now = SystemTime::now();
    let second = now.duration_since(UNIX_EPOCH).ok()?.as_secs().max(1);
    if LAST.get().0 != second {
        LAST.set((second, httpdate::fmt_http_date(now).as_bytes().try_into().ok()?));
    }
    Some(LAST.get().1)
}
