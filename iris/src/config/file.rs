//! The top level of the file, and the checks that span its tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::admin::AdminSyntax;
use super::containment::EventsSyntax;
use super::diagnostic::Checker;
use super::listener::{self, ListenerSyntax};
use super::pool::PoolSyntax;
use super::rules::{self, RuleSyntax};
use super::tenancy::{self, TenancySyntax, TenantsSyntax};
use super::values::Count;
use super::{Config, Limits, Log, Seed, Timeouts};

const DEFAULT_SEED: &str = "iris";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct FileSyntax {
    /// Any value, so that no message about its type can show it.
    seed: Option<Spanned<Value>>,
    state_dir: Option<PathBuf>,
    threads: Option<Count<1, 1024>>,
    admin: AdminSyntax,
    log: Log,
    limits: Limits,
    timeouts: Timeouts,
    events: EventsSyntax,
    rules: Vec<RuleSyntax>,
    listeners: Vec<ListenerSyntax>,
    tenancy: Option<TenancySyntax>,
    tenants: Option<TenantsSyntax>,
    pools: BTreeMap<Spanned<String>, PoolSyntax>,
}

impl FileSyntax {
    pub(super) fn check(mut self, env_seed: Option<String>, checker: &mut Checker<'_>) -> Config {
        let seed = self.check_seed(env_seed, checker);
        if self.pools.is_empty() {
            let help = "add [pools.web.layers] with host-a = [\"10.0.0.1:8001-8008\"]";
            checker.error(0..0, "there is no pool", help);
        }
        let names: Vec<_> = self.pools.keys().map(|name| name.get_ref().clone()).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let check_pool =
            |(name, pool): (_, PoolSyntax)| Arc::new(pool.check(&name, &names, checker));
        let pools = self.pools.into_iter().map(check_pool).collect();
        let header_at = self.tenancy.as_ref().and_then(|t| t.header.as_ref()).map(Spanned::span);
        let directory = tenancy::check(self.tenancy, self.tenants, &names, checker);
        let listeners = listener::check(self.listeners, &names, &directory, checker);
        if let Some(at) = header_at
            && listeners.iter().all(|listener| listener.trusted_proxies.is_empty())
        {
            let cause = "this header is believed only from trusted proxies, and there are none";
            checker.warn(at, cause, "set trusted_proxies on the listener");
        }
        if let Some(path) = self.log.access.as_mut().filter(|path| *path != Log::STDOUT) {
            *path = checker.folder().join(&path);
        }
        Config {
            seed,
            path: None,
            state_dir: self.state_dir.map(|path| checker.folder().join(path)),
            threads: self.threads.map(Count::get),
            admin: self.admin.check(checker),
            log: self.log,
            limits: self.limits,
            timeouts: self.timeouts,
            listeners,
            directory,
            pools,
            rules: rules::check(&self.rules, checker),
            webhook: self.events.webhook,
            warnings: Vec::new(),
        }
    }

    fn check_seed(&self, from_env: Option<String>, checker: &mut Checker<'_>) -> Seed {
        const HELP: &str = "set seed, or IRIS_SEED, to a long random secret in quotes, \
                            the same on every router";
        let from_file = self.seed.as_ref().map(|seed| {
            let text = seed.get_ref().as_str().unwrap_or_default();
            if text.is_empty() {
                checker.error(seed.span(), "the seed is empty or not text", HELP);
            }
            text.to_owned()
        });
        Seed(from_env.or(from_file).unwrap_or_else(|| {
            if self.tenancy.is_some() || self.tenants.is_some() {
                let cause = "tenancy is set up but there is no seed, \
                             so anyone could pick a name that shares a victim's shards";
                checker.error(0..0, cause, HELP);
            }
            DEFAULT_SEED.to_owned()
        }))
    }
}
