//! Normalising a request's path.

use percent_encoding::percent_decode;
use regex::bytes::Regex;

/// A path after percent-decoding, in each way that workers read it: as it stands, with dot segments
/// resolved before decoding (RFC 3986), and with them and `//` resolved after.
pub struct Paths([Vec<u8>; 3]);

impl Paths {
    /// `target` is a path with its query.
    pub fn of(target: &str) -> Self {
        let decode = |path: &[u8]| percent_decode(path).collect::<Vec<_>>();
        let raw = target.split(['?', '#']).next().unwrap_or_default().as_bytes();
        Self([decode(raw), decode(&resolve(raw, false)), resolve(&decode(raw), true)])
    }

    pub fn any_matches(&self, regex: &Regex) -> bool {
        self.0.iter().any(|path| regex.is_match(path))
    }
}

fn resolve(path: &[u8], merges_slashes: bool) -> Vec<u8> {
    let mut kept = vec![&b""[..]];
    let mut ends_in_folder = false;
    for segment in path.split(|&byte| byte == b'/').skip(1) {
        let decoded = percent_decode(segment);
        let is_here = decoded.clone().eq(*b".");
        let is_up = decoded.eq(*b"..");
        ends_in_folder = is_here || is_up || (merges_slashes && segment.is_empty());
        if is_up && kept.len() > 1 {
            kept.pop();
        } else if !ends_in_folder {
            kept.push(segment);
        }
    }
    kept.extend(ends_in_folder.then_some(&b""[..]));
    kept.join(&b'/')
}
