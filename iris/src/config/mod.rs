//! The config file: its syntax, its diagnostics, and the validated model.

mod address;
mod admin;
mod containment;
mod diagnostic;
mod directory;
mod file;
mod health;
mod layers;
mod listener;
mod names;
mod pool;
mod rules;
mod settings;
mod tenancy;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

pub use address::Address;
pub use admin::{Admin, DEFAULT_ADMIN, admin_token, read_token};
pub use containment::Webhook;
use diagnostic::Checker;
pub use diagnostic::{Diagnostic, Invalid, NamedFile, Problem};
pub use directory::{Directory, Identity, Listed};
pub use health::{ProbeKind, Probing};
pub use listener::{Listener, Protocol};
pub use pool::{Pool, ProxyVersion, WorkerProtocol, WorkerTls};
pub use rules::{Action, Rule};
pub use settings::{Limits, Log, LogFormat, LogLevel, Timeouts};

/// A config without errors. The files that it names have not been read yet.
#[derive(Debug)]
pub struct Config {
    pub seed: Seed,
    /// `None` if it was made from flags.
    pub path: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub threads: Option<usize>,
    pub admin: Admin,
    pub log: Log,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub listeners: Vec<Listener>,
    pub directory: Directory,
    /// Sorted by name.
    pub pools: Vec<Arc<Pool>>,
    /// For all tenants, before their own.
    pub rules: Vec<Arc<Rule>>,
    pub webhook: Option<Webhook>,
    pub warnings: Vec<Diagnostic>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        Self::parse(&read_text(path)?, Some(path), seed_from_env())
    }

    /// For text that the program made.
    pub fn generated(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, None, seed_from_env())
    }

    /// For commands that only talk to a running router, whose shell need not hold its seed.
    pub fn load_without_seed(path: &Path) -> Result<Self, Invalid> {
        Self::parse(&read_text(path)?, Some(path), Some(String::new()))
    }

    /// The pools that a tenant's traffic is for: its own, or else those of the listeners.
    pub fn home_pools(&self, tenant: Option<&Listed>) -> BTreeSet<usize> {
        let serving = self.listeners.iter().filter(|listener| listener.redirect_to_https.is_none());
        serving
            .map(|listener| tenant.and_then(|tenant| tenant.pool).unwrap_or(listener.pool))
            .collect()
    }

    fn parse(text: &str, path: Option<&Path>, seed: Option<String>) -> Result<Self, Invalid> {
        let text = text.trim_start_matches('\u{feff}');
        let mut checker = Checker::new(path, text);
        let syntax: file::FileSyntax =
            toml::from_str(text).map_err(|error| checker.syntax_error(&error))?;
        let config = syntax.check(seed, &mut checker);
        let (errors, warnings): (Vec<_>, _) =
            checker.found.into_iter().partition(Diagnostic::is_error);
        if !errors.is_empty() {
            return Err(Invalid(errors));
        }
        Ok(Self { path: path.map(Path::to_owned), warnings, ..config })
    }
}

fn seed_from_env() -> Option<String> {
    std::env::var("IRIS_SEED").ok().filter(|seed| !seed.is_empty())
}

fn read_text(path: &Path) -> Result<String, Diagnostic> {
    std::fs::read_to_string(path).map_err(|error| {
        let help = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            _ => "give the path of a readable config file with --config",
        };
        Problem::new(format!("{} cannot be read: {error}", path.display()), help).at(None)
    })
}

/// The secret that placement is keyed with.
pub struct Seed(String);

impl Seed {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Seed(..)")
    }
}

/// A certificate chain and its key, which may be one file.
#[derive(Clone, Debug)]
pub struct KeyPair {
    pub cert: NamedFile,
    pub key: NamedFile,
}

impl KeyPair {
    fn check(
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
