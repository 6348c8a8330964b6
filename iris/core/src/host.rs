//! The one spelling of a host name. It can become a tenant's name, so it is part of placement.

use std::fmt;
use std::net::Ipv6Addr;

/// The longest name that DNS can carry.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// A host in lower case, without port or final dot. An IPv6 literal keeps its brackets and is
/// spelled as in RFC 5952. Stored inline, because one is made for every request.
#[derive(Clone)]
pub struct Host {
    bytes: [u8; MAX_NAME],
    len: u8,
}

impl Host {
    /// Reads `host[:port]`. International names must already be punycode.
    pub fn parse(authority: &[u8]) -> Option<Self> {
        let end = match authority {
            [b'[', ..] => authority.iter().position(|&b| b == b']')? + 1,
            _ => authority.iter().position(|&b| b == b':').unwrap_or(authority.len()),
        };
        let (host, port) = authority.split_at(end);
        match port {
            [] => {}
            [b':', digits @ ..] if digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit) => {}
            _ => return None,
        }
        if let [b'[', literal @ .., b']'] = host {
            let address: Ipv6Addr = str::from_utf8(literal).ok()?.parse().ok()?;
            return Self::lower_case(format!("[{address}]").as_bytes());
        }
        let name = host.strip_suffix(b".").unwrap_or(host);
        name.split(|&b| b == b'.').all(is_label).then(|| Self::lower_case(name))?
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..usize::from(self.len)]).unwrap_or_default()
    }

    fn lower_case(name: &[u8]) -> Option<Self> {
        let mut host = Self { bytes: [0; MAX_NAME], len: u8::try_from(name.len()).ok()? };
        let bytes = host.bytes.get_mut(..name.len())?;
        bytes.copy_from_slice(name);
        bytes.make_ascii_lowercase();
        Some(host)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

fn is_label(label: &[u8]) -> bool {
    (1..=MAX_LABEL).contains(&label.len())
        && label.iter().all(|&b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Option<String> {
        Host::parse(text.as_bytes()).map(|host| host.as_str().to_owned())
    }

    #[test]
    fn case_port_and_final_dot_do_not_matter() {
        for text in ["a.test", "A.Test", "a.test.", "a.test:8080", "A.TEST.:1", "a.test:"] {
            assert_eq!(canonical(text).as_deref(), Some("a.test"), "{text}");
        }
        for text in ["[::1]", "[::1]:8080", "[0:0::0001]"] {
            assert_eq!(canonical(text).as_deref(), Some("[::1]"), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        let long_name = ["a"; 128].join(".");
        let long_label = "a".repeat(64);
        let odd =
            ["", ".", "a..b", "a b", "a/b", "u@a", "a:b", "::1", "[::1", "[a]", "ü", "[::1]x"];
        for text in odd.into_iter().chain([long_name.as_str(), long_label.as_str()]) {
            assert_eq!(canonical(text), None, "{text}");
        }
    }
}
