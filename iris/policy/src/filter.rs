//! Filters, which edit a request's head or answer it.

use http::StatusCode;
use http::header::MAX_FORWARDS;
use iris_wire::http::{Error, RequestHead};

use crate::LocalResponse;

#[derive(Clone, Debug)]
pub enum RequestFilter {
    /// Counts this hop, and answers if it is the last (RFC 9110 section 7.6.2).
    MaxForwards,
}

impl RequestFilter {
    /// Gives a response if the request is to go no further.
    #[inline]
    pub fn apply(&self, head: &mut RequestHead) -> Result<Option<LocalResponse>, Error> {
        match self {
            Self::MaxForwards => head.max_forwards.map_or(Ok(None), |left| count_hop(head, left)),
        }
    }
}

#[cold]
fn count_hop(head: &mut RequestHead, left: u64) -> Result<Option<LocalResponse>, Error> {
    match left.checked_sub(1) {
        Some(left) => {
            head.set_field(&MAX_FORWARDS, &left.into());
            Ok(None)
        }
        // The answer would echo the request, cookies and all.
        None if head.method() == "TRACE" => Err(Error::Unsupported("TRACE")),
        None => Ok(Some(LocalResponse {
            status: StatusCode::OK,
            label: "max_forwards",
            location: None,
        })),
    }
}
