//! The library's one error.

use std::fmt;

/// Why something could not be built, started or changed. Its text says what to change.
#[derive(Clone)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(cause: impl fmt::Display, help: &str) -> Self {
        Self(format!("{cause}\n  help: {help}"))
    }

    pub(crate) fn no_thread(error: &std::io::Error) -> Self {
        Self::new(
            format!("cannot start a thread: {error}"),
            "check the limits on threads and memory",
        )
    }

    #[cfg(feature = "server")]
    pub(crate) fn of(error: iris_server::control::ChangeError) -> Self {
        let all: Vec<_> = error.explain().0.iter().map(ToString::to_string).collect();
        let text = all.join("\n");
        // Whoever shows an error says that it is one.
        Self(text.strip_prefix("error: ").unwrap_or(&text).to_owned())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same text, since this is what `main` and `expect` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
