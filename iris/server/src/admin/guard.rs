//! Who may ask: the token for `/v1`, and keeping other sites' pages from the routes that need none.

use std::net::IpAddr;

use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq as _;

use super::api::ApiError;

pub(super) fn shows_token(headers: &HeaderMap, token: &str) -> bool {
    text(headers, "authorization").split_once(' ').is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

/// Another site may link here, and do nothing else. Browsers say where a request comes from only to
/// loopback and over TLS. Elsewhere the headers of the response keep it from the page.
pub(super) fn refuse_other_sites(headers: &HeaderMap) -> Result<(), ApiError> {
    let is_foreign = matches!(text(headers, "sec-fetch-site"), "cross-site" | "same-site");
    if is_foreign && text(headers, "sec-fetch-dest") != "document" {
        let error = "the request is from another site's page";
        let help = "open the address itself";
        return Err(ApiError::new(StatusCode::FORBIDDEN, error, help));
    }
    Ok(())
}

/// Whoever owns a DNS name can point it here once a browser has loaded a page from it, and the page
/// then counts as ours. Scrapers and probes use names too, so only browsers are refused.
pub(super) fn refuse_rebinding(headers: &HeaderMap) -> Result<(), ApiError> {
    if is_browser(headers) && !is_beyond_dns(text(headers, "host")) {
        let error = "a browser may not read this by host name without the token";
        return Err(ApiError::new(StatusCode::FORBIDDEN, error, "use an IP address or localhost"));
    }
    Ok(())
}

/// A script can replace the value of either header in some browser, but cannot remove the first.
fn is_browser(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ACCEPT_LANGUAGE)
        || text(headers, "user-agent").starts_with("Mozilla/")
}

fn is_beyond_dns(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
