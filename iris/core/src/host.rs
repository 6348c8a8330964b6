//! The one spelling of a host name. It can become a tenant's name, so it is part of placement.

use std::fmt;
use std::net::Ipv6Addr;

use arrayvec::ArrayString;

/// The longest name that DNS can carry.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

const IN_LABEL: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        byte += 1;
    }
    table
};

/// A host in lower case, without port or final dot. An IPv6 literal keeps its brackets and is
/// spelled as in RFC 5952.
#[derive(Clone)]
pub struct Host(HostText);

/// One is made for every request, so all but the rare long one are stored inline.
#[derive(Clone)]
enum HostText {
    Short(ArrayString<56>),
    Long(Box<str>),
}

impl Host {
    /// Reads `host[:port]`. International names must already be punycode.
    pub fn parse(authority: &[u8]) -> Option<Self> {
        let (host, port) = match authority {
            [b'[', rest @ ..] => {
                let (literal, port) = rest.split_at(rest.iter().position(|&b| b == b']')?);
                let address: Ipv6Addr = str::from_utf8(literal).ok()?.parse().ok()?;
                (Self::lower_case(format!("[{address}]").as_bytes()), &port[1..])
            }
            _ => {
                let (name, port) = authority.split_at(name_length(authority)?);
                (Self::lower_case(name.strip_suffix(b".").unwrap_or(name)), port)
            }
        };
        match port {
            [] => host,
            [b':', digits @ ..] if digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit) => {
                host
            }
            _ => None,
        }
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            HostText::Short(text) => text,
            HostText::Long(text) => text,
        }
    }

    fn lower_case(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok().filter(|name| name.len() <= MAX_NAME)?;
        let Ok(mut short) = ArrayString::from(name) else {
            return Some(Self(HostText::Long(name.to_ascii_lowercase().into())));
        };
        short.make_ascii_lowercase();
        Some(Self(HostText::Short(short)))
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The length of the labels and dots at the start of `text`. `None` if a label is empty or too long.
fn name_length(text: &[u8]) -> Option<usize> {
    let mut length = 0;
    let mut label = 0;
    for &byte in text {
        if IN_LABEL[usize::from(byte)] {
            label += 1;
        } else if byte != b'.' {
            break;
        } else if !(1..=MAX_LABEL).contains(&std::mem::take(&mut label)) {
            return None;
        }
        length += 1;
    }
    (length > 0 && label <= MAX_LABEL).then_some(length)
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
    fn a_host_of_any_length_is_kept_whole() {
        for length in 1..=MAX_NAME {
            let letter = |at: usize| if at % 50 == 49 && at + 1 < length { '.' } else { 'A' };
            let text: String = (0..length).map(letter).collect();
            assert_eq!(canonical(&text), Some(text.to_lowercase()));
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
