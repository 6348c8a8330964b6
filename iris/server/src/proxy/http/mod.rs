//! HTTP exchanges. Each version has its own ends; everything between them is shared.

mod bulk;
mod client1;
mod client2;
mod end;
mod exchange;
mod forward;
mod http1;
mod http2;
mod idle;
mod link;
mod orphan;
mod outbound;
mod progress;
mod pump;
mod reply;
mod reuse;
mod stream2;

pub(super) use client1::serve as serve_http1;
pub(super) use client2::serve as serve_http2;
pub(super) use idle::IdleLinks;
use iris_config::Limits;
use iris_wire::http::HeadLimits;
pub(super) use reuse::{PrivateLinks, Reuse};
pub(super) use stream2::NewStream;

fn head_limits(limits: &Limits) -> HeadLimits {
    HeadLimits { size: limits.head_size, fields: limits.header_count.get() }
}
