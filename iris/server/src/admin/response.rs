//! Making responses, each with the headers that keep it from other sites' pages.

use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use http_body_util::Full;
use serde::Serialize;

use super::api::ApiError;

pub(super) type Response = http::Response<Full<Bytes>>;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// With trusted types and no policy to make them, no string can become markup or script.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const ALWAYS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

pub(super) fn respond(status: StatusCode, media_type: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    for (name, value) in ALWAYS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    with(response, header::CONTENT_TYPE, media_type)
}

pub(super) fn json(value: &impl Serialize) -> Result<Response, ApiError> {
    let text = serde_json::to_string(value).map_err(ApiError::bug)?;
    Ok(respond(StatusCode::OK, "application/json", text + "\n"))
}

pub(super) fn failure(error: ApiError) -> Response {
    let mut response = json(&error).unwrap_or_default();
    *response.status_mut() = error.status;
    match error.status {
        StatusCode::UNAUTHORIZED => with(response, header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::SERVICE_UNAVAILABLE => with(response, header::RETRY_AFTER, "1"),
        _ => response,
    }
}

pub(super) fn with(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
    response
}
