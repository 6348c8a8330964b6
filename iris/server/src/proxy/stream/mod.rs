//! Reading and writing bodies, towards a client or a worker, in either HTTP version.

mod body;
mod downstream;
mod http1;
mod http2;
mod splice;

pub use body::{BodyStream, Frame, StreamError, flush};
pub use downstream::{Departure, Downstream};
pub use http1::Http1Stream;
pub use http2::{Http2Stream, STREAM_WINDOW};
pub use splice::Splice;
