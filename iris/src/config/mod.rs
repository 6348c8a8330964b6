//! The config file: its syntax, its diagnostics, and the validated model.

mod address;
mod admin;
mod bundle;
mod containment;
mod diagnostic;
mod directory;
mod discovery;
mod file;
mod health;
mod launch;
mod layers;
mod listener;
mod lookup;
mod named_file;
mod names;
mod pool;
mod rules;
mod settings;
mod setup;
mod sources;
mod tenancy;
mod tenant;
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
pub use bundle::{Bundle, Draft, MAX_TENANT_SIZE};
pub use containment::Webhook;
use diagnostic::Checker;
pub use diagnostic::{Diagnostic, Invalid, Location, Problem};
pub use directory::{Directory, Identity, Index, Key};
pub use discovery::{Discovery, Dns, Kubernetes, WorkerSource};
#[cfg(feature = "kubernetes")]
pub use discovery::{LayerBy, Service};
pub use health::{ProbeKind, Probing};
pub use launch::{Launch, Main};
pub use listener::{Listener, Protocol};
pub use lookup::DnsName;
#[cfg(feature = "kubernetes")]
pub use lookup::ObjectName;
pub use named_file::NamedFile;
pub use names::{UNLISTED, is_tenant_name, not_a_tenant_name};
pub use pool::{Pool, ProxyVersion, WorkerProtocol, WorkerTls};
pub use rules::{Action, Rule};
pub use settings::{Limits, Log, LogFormat, LogLevel, Reload, Timeouts};
pub use setup::Setup;
pub use sources::{Checked, Sources};
pub use tenancy::Tenancy;
pub use tenant::{Listed, Source, Terms};

/// All settings but the tenants, without errors. The files that it names have not been loaded yet.
#[derive(Debug)]
pub struct Config {
    pub seed: Seed,
    /// `None` if it was made from flags.
    pub path: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub threads: Option<usize>,
    pub local_layer: Option<String>,
    pub routers: Option<usize>,
    pub kubernetes: Kubernetes,
    pub reload: Reload,
    pub admin: Admin,
    pub log: Log,
    pub limits: Limits,
    pub timeouts: Timeouts,
    pub listeners: Vec<Listener>,
    pub tenancy: Tenancy,
    /// Sorted by name.
    pub pools: Vec<Arc<Pool>>,
    /// For all tenants, before their own.
    pub rules: Vec<Arc<Rule>>,
    pub webhook: Option<Webhook>,
    pub warnings: Vec<Diagnostic>,
}

impl Config {
    /// With no listener and no pool, for a router that has not loaded its own yet.
    pub fn blank() -> Self {
        file::FileSyntax::default().check(None, &mut Checker::new(None, ""))
    }

    /// Paths other than those of the bundle's own files are relative to `path`.
    pub fn from_bundle(bundle: &Bundle, path: Option<&Path>) -> Result<Self, Invalid> {
        let mut checker = Checker::bundled(path, bundle);
        let syntax: file::FileSyntax =
            toml::from_str(&bundle.text).map_err(|error| checker.syntax_error(&error))?;
        let config = syntax.check(seed_from_env(), &mut checker);
        Ok(Self { path: path.map(Path::to_owned), warnings: checker.finish()?, ..config })
    }

    /// For commands that only talk to a running router, whose shell need not hold its seed.
    pub fn load_without_seed(path: &Path) -> Result<Self, Invalid> {
        Ok(Sources::parse(&read_text(path)?, Some(path), Some(String::new()))?.config)
    }

    pub fn find_pool(&self, name: &str) -> Option<usize> {
        self.pools.binary_search_by(|pool| pool.name.as_str().cmp(name)).ok()
    }

    /// The pools that a tenant's traffic is for: its own, or else those of the listeners.
    pub fn home_pools(&self, own: Option<&str>) -> BTreeSet<usize> {
        let serving = self.listeners.iter().filter(|listener| listener.redirect_to_https.is_none());
        serving
            .filter_map(|listener| own.map_or(Some(listener.pool), |own| self.find_pool(own)))
            .collect()
    }
}

pub fn seed_from_env() -> Option<String> {
    std::env::var("IRIS_SEED").ok().filter(|seed| !seed.is_empty())
}

fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        let help = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            _ => "give the path of a readable config file with --config",
        };
        Problem::new(format!("{} cannot be read: {error}", path.display()), help).at(None)
    })?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// The secret that placement is keyed with.
pub struct Seed(String);

impl Seed {
    /// Whether it is the default, which anyone knows.
    pub fn is_public(&self) -> bool {
        self.0 == file::DEFAULT_SEED
    }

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
