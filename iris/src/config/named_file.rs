//! Files that the config names.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::diagnostic::Checker;
use super::spanned::Spanned;
use super::{Diagnostic, Location, Problem, without_bom};

#[derive(Clone)]
pub struct NamedFile {
    pub path: PathBuf,
    /// The place that names it.
    pub(super) at: Option<Location>,
    /// Present if it comes from a bundle.
    pub(super) content: Option<Arc<str>>,
}

impl NamedFile {
    /// A file named outside the config.
    pub fn new(path: PathBuf) -> Self {
        Self { path, at: None, content: None }
    }

    pub fn read(&self) -> Result<Vec<u8>, Diagnostic> {
        if let Some(content) = &self.content {
            return Ok(without_bom(content.as_bytes()).to_vec());
        }
        std::fs::read(&self.path).map(|bytes| without_bom(&bytes).to_vec()).map_err(|error| {
            self.error(
                format_args!("cannot be read: {error}"),
                "check the path, which is relative to the file that gives it, and the permissions",
            )
        })
    }

    pub fn error(&self, predicate: impl fmt::Display, help: &str) -> Diagnostic {
        Problem::new(format!("{} {predicate}", self.path.display()), help).at(self.at.clone())
    }
}

/// Its content may be a key.
impl fmt::Debug for NamedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// A certificate chain and its key, which may be one file.
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub cert: NamedFile,
    pub key: NamedFile,
}

impl KeyPair {
    pub(super) fn check(
        cert: Option<&Spanned<PathBuf>>,
        key: Option<&Spanned<PathBuf>>,
        checker: &mut Checker<'_>,
    ) -> Option<Self> {
        if let (None, Some(key)) = (cert, key) {
            checker.error(key.span(), "there is a key but no certificate", "set cert beside it");
        }
        cert.map(|cert| Self { cert: checker.file(cert), key: checker.file(key.unwrap_or(cert)) })
    }
}
