//! The router's own responses.

use http::StatusCode;
use iris_core::Host;
use iris_wire::http::Error;

/// A response that the router gives on purpose, in place of a worker's.
#[derive(Debug, PartialEq, Eq)]
pub struct LocalResponse {
    pub status: StatusCode,
    /// Its name in the access log and in `Proxy-Status`.
    pub label: &'static str,
    pub location: Option<Box<str>>,
}

/// The response of [`Action::RedirectToHttps`](crate::Action::RedirectToHttps).
pub fn redirect_to_https(
    host: Option<&Host>,
    port: u16,
    target: &str,
) -> Result<LocalResponse, Error> {
    let host = host.ok_or(Error::Malformed("missing Host header"))?.as_str();
    let path = if target.starts_with('/') { target } else { "/" };
    let location = match port {
        443 => format!("https://{host}{path}"),
        _ => format!("https://{host}:{port}{path}"),
    };
    Ok(LocalResponse {
        status: StatusCode::PERMANENT_REDIRECT,
        label: "redirect",
        location: Some(location.into()),
    })
}
