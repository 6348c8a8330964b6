//! The listed tenants, loaded from the store when they are first asked for.

mod filter;
mod loader;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use filter::KeyFilter;
use iris_config::{Bundle, Config, Index, Invalid, Key, TenantConfig};
pub use loader::Direct;
use parking_lot::Mutex;
use prometheus::IntCounter;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::store::db::{Touched, View};
use crate::tls::Certificate;

/// Estimates of what a cached tenant costs beyond its text.
const SLOT_WEIGHT: usize = 128;
const TENANT_WEIGHT: usize = 384;
const CERTIFICATE_WEIGHT: usize = 4096;
const REGEX_WEIGHT: usize = 16 * 1024;

/// A tenant, ready to serve.
pub struct LoadedTenant {
    pub listed: TenantConfig,
    pub certificate: Option<Certificate>,
    digest: u64,
    weight: usize,
}

impl LoadedTenant {
    pub fn load(name: &str, bundle: &Bundle, config: &Config) -> Result<Self, Invalid> {
        let mut listed = TenantConfig::from_bundle(name, bundle, config)?;
        let certificate =
            listed.certificate.take().map(|pair| Certificate::load(&pair)).transpose()?;
        let regexes = listed
            .rules
            .iter()
            .map(|rule| rule.conditions.path.iter().len() + rule.conditions.headers.len());
        let weight = TENANT_WEIGHT
            + bundle.size()
            + certificate.iter().len() * CERTIFICATE_WEIGHT
            + regexes.sum::<usize>() * REGEX_WEIGHT;
        Ok(Self { listed, certificate, digest: bundle.digest(), weight })
    }
}

impl AsRef<TenantConfig> for LoadedTenant {
    fn as_ref(&self) -> &TenantConfig {
        &self.listed
    }
}

/// A key whose answer is not at hand.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum OwnedKey {
    Name(Box<str>),
    Host(Box<str>),
}

impl OwnedKey {
    fn of(key: Key<'_>) -> Self {
        match key {
            Key::Name(name) => Self::Name(name.into()),
            Key::Host(host) => Self::Host(host.into()),
        }
    }

    fn key(&self) -> Key<'_> {
        match self {
            Self::Name(name) => Key::Name(name),
            Self::Host(host) => Key::Host(host),
        }
    }
}

#[derive(Clone)]
pub enum Miss {
    /// [`Catalog::fetch`] it, and ask again.
    Cold(OwnedKey),
    /// Too many others wait to be loaded.
    Busy,
    /// Its record is damaged, or does not load.
    Unavailable,
}

type LookupResult = Result<Option<Arc<LoadedTenant>>, Miss>;

/// A request keeps what was fetched for it, since the cache need not.
pub struct Loaded(OwnedKey, LookupResult);

#[derive(Clone)]
struct Weigher;

impl Weighter<Box<str>, Option<Arc<LoadedTenant>>> for Weigher {
    fn weight(&self, key: &Box<str>, entry: &Option<Arc<LoadedTenant>>) -> u64 {
        (SLOT_WEIGHT + key.len() + entry.as_ref().map_or(0, |entry| entry.weight)) as u64
    }
}

type TenantCache = Cache<Box<str>, Option<Arc<LoadedTenant>>, Weigher>;

pub struct Catalog {
    /// Its policy keeps what is used often, so that a sweep of cold names pushes out no warm one.
    names: TenantCache,
    hosts: TenantCache,
    /// Absent until the store has been scanned.
    filter: ArcSwapOption<KeyFilter>,
    /// Held to put anything into the cache, so that nothing older than a change gets in after it.
    source: Mutex<CatalogSource>,
    queue: loader::LoadQueue,
    damage: Mutex<Option<String>>,
    loads: IntCounter,
}

struct CatalogSource {
    view: Arc<View>,
    config: Arc<Config>,
    /// The filter that a scan is filling.
    next_filter: Option<Arc<KeyFilter>>,
}

/// Answers from memory alone, for serving threads.
pub struct Lookup<'a> {
    pub catalog: &'a Catalog,
    pub fetched: &'a [Loaded],
}

impl Index for Lookup<'_> {
    type Tenant = Arc<LoadedTenant>;
    type Miss = Miss;

    fn find(&self, key: Key<'_>) -> LookupResult {
        if let Some(Loaded(_, found)) = self.fetched.iter().find(|answer| answer.0.key() == key) {
            return found.clone();
        }
        self.catalog.cached(key).ok_or_else(|| Miss::Cold(OwnedKey::of(key)))
    }
}

impl Catalog {
    pub(super) fn new(view: View, config: Arc<Config>, loads: IntCounter) -> Arc<Self> {
        let cache =
            || Cache::with_weighter(1 << 16, config.limits.tenant_cache as u64 / 2, Weigher);
        Arc::new(Self {
            names: cache(),
            hosts: cache(),
            filter: ArcSwapOption::empty(),
            source: Mutex::new(CatalogSource { view: Arc::new(view), config, next_filter: None }),
            queue: loader::LoadQueue::default(),
            damage: Mutex::default(),
            loads,
        })
    }

    /// The store as it is in force.
    pub fn view(&self) -> Arc<View> {
        self.source.lock().view.clone()
    }

    pub fn cached_bytes(&self) -> u64 {
        self.names.weight() + self.hosts.weight()
    }

    pub fn report_damage(&self, damage: String) {
        *self.damage.lock() = Some(damage);
    }

    pub fn take_damage(&self) -> Option<String> {
        self.damage.lock().take()
    }

    /// Nothing is loaded until `meanwhile` has run.
    pub(super) fn publish(
        &self,
        view: View,
        touched: Option<&Touched>,
        config: Option<Arc<Config>>,
        meanwhile: impl FnOnce(),
    ) {
        let source = &mut *self.source.lock();
        source.view = Arc::new(view);
        if let Some(config) = config {
            for cache in [&self.names, &self.hosts] {
                cache.set_capacity(config.limits.tenant_cache as u64 / 2);
            }
            source.config = config;
        }

        if touched.is_none() {
            source.next_filter = None;
            self.filter.store(None);
            self.names.clear();
            self.hosts.clear();
        }

        let filters = [self.filter.load_full(), source.next_filter.clone()];
        for key in touched.into_iter().flat_map(Touched::keys) {
            filters.iter().flatten().for_each(|filter| filter.add(key));
            let (cache, text) = self.cache(key);
            cache.remove(text);
        }
        meanwhile();
    }

    fn cached(&self, key: Key<'_>) -> Option<Option<Arc<LoadedTenant>>> {
        if self.filter.load().as_ref().is_some_and(|filter| !filter.may_have(key)) {
            return Some(None);
        }
        let (cache, text) = self.cache(key);
        cache.get(text)
    }

    fn cache<'k>(&self, key: Key<'k>) -> (&TenantCache, &'k str) {
        match key {
            Key::Name(name) => (&self.names, name),
            Key::Host(host) => (&self.hosts, host),
        }
    }
}
