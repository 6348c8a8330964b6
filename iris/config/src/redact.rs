//! Keeping secrets out of messages. People paste a key or a token where a path or a name belongs.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const HIDDEN: &str = "[hidden]";

/// Words and the parts of names and paths are shorter than this, or have no digit and little case.
const MIN_RANDOM: usize = 20;

/// A PEM block, even a cut one; the credentials of a URL; a run of base64, perhaps over several lines.
static CANDIDATE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pem = r"-----BEGIN (?s:.*-----END [A-Z0-9 ]*-----|[A-Z0-9 ]*-----[^\x22']{20,})";
    Regex::new(&format!(r"(?<pem>{pem})|://(?<user>[^/@\s]+)@|[A-Za-z0-9+/=_\\\r\n-]{{20,}}")).ok()
});

/// Replaces whatever looks like a key, a token or a password.
pub fn redact(text: &str) -> Cow<'_, str> {
    let Some(candidate) = &*CANDIDATE else { return HIDDEN.into() };
    // The start of a PEM block would otherwise count as the end of a run.
    let (before, pem) = text.split_at(text.find("-----BEGIN ").unwrap_or(text.len()));
    let replace = |found: &Captures<'_>| {
        if found.name("user").is_some() {
            format!("://{HIDDEN}@")
        } else if found.name("pem").is_some() || found[0].split(['/', '-', '_']).any(is_random) {
            HIDDEN.to_owned()
        } else {
            found[0].to_owned()
        }
    };
    match (candidate.replace_all(before, replace), pem) {
        (before, "") => before,
        (before, pem) => format!("{before}{}", candidate.replace_all(pem, replace)).into(),
    }
}

fn is_random(word: &str) -> bool {
    let count = |is_kind: fn(&u8) -> bool| word.bytes().filter(is_kind).count();
    let digits = count(u8::is_ascii_digit);
    let upper = count(u8::is_ascii_uppercase);
    let lower = count(u8::is_ascii_lowercase);
    word.len() >= MIN_RANDOM
        && ((digits > 1 && upper + lower > 0) || upper.min(lower) * 4 >= word.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_tokens_are_hidden_however_they_are_quoted() {
        let body = "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg/2kZs+Yx1uQ0cT7m\nTail9w==";
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----");
        let cut = format!("-----BEGIN EC PRIVATE KEY-----\n{body}");
        let secrets =
            [&pem, &pem.replace('\n', " "), &cut, body, "0f3a9c1e7b3d48c2a6e1f09d4b7c3e85"];
        for secret in secrets {
            assert_eq!(redact(&format!("{secret:?} is no host")), "\"[hidden]\" is no host");
            let in_path = format!("/etc/iris/some-long-folder/{secret} is gone");
            assert!(
                ["Tail9w", "AgEAMB", "7b3d48"].iter().all(|part| !redact(&in_path).contains(part))
            );
        }
        assert_eq!(redact("http://bob:hunter2@a.test/x"), "http://[hidden]@a.test/x");
    }

    #[test]
    fn names_and_paths_stay() {
        for text in [
            "/home/deploy/.local/state/iris/3f2a9c1e7b3d48c2/store.redb",
            "tenant \"123e4567-e89b-12d3-a456-426614174000\"",
            "/srv/app/releases/20261229181540/internationalization2.toml",
            "unknown key `connectionsPerTenantAndPool`",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
