//! The kinds of entry. Add only optional fields, or raise the version and convert the old one.

use serde::{Deserialize, Serialize};

use crate::config::{Bundle, Key, Listed, Source};

/// The settings are kept, changed and rolled back like a tenant of this name, which none can have.
pub const SETTINGS: &str = "";

/// The first byte of a key. Each says what follows it, and what its value is.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// Nothing: the [`Head`].
    Head = b'!',
    /// A host that several tenants claim: null.
    Clash = b'c',
    /// The name of a tenant that a file owns: null.
    Filed = b'f',
    /// A generation's number: the [`Generation`].
    Generation = b'g',
    /// A host: its [`Claim`]s, the winner first.
    Host = b'h',
    /// A name: its [`Record`], or null once it is removed, so that no older copy can pass for it.
    Record = b't',
    /// A generation's number and a name: the [`Change`].
    Change = b'u',
    /// A name: the digest of what the files had for it when it was rolled back.
    Hold = b'x',
}

impl Kind {
    pub(super) fn key(self, rest: impl AsRef<[u8]>) -> Vec<u8> {
        [&[self as u8], rest.as_ref()].concat()
    }
}

pub(super) fn change_key(generation: u64, name: &str) -> Vec<u8> {
    Kind::Change.key([&generation.to_be_bytes(), name.as_bytes()].concat())
}

/// For one of a tenant's `hosts`.
pub(super) fn host_key(host: &str) -> Vec<u8> {
    match Key::claimed(host) {
        Key::Host(text) | Key::Name(text) => Kind::Host.key(text),
    }
}

/// What the catalog would ask to get this entry.
pub(super) fn catalog_key(key: &[u8]) -> Option<Key<'_>> {
    let (&kind, rest) = key.split_first()?;
    let text = str::from_utf8(rest).ok()?;
    [(Kind::Record, Key::Name(text)), (Kind::Host, Key::Host(text))]
        .into_iter()
        .find_map(|(of, key)| (of as u8 == kind).then_some(key))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    pub generation: u64,
    /// The last generation that has baked.
    pub good: u64,
    pub tenants: u64,
    /// How many claims to hosts have been made.
    pub claims: u64,
    /// Starts since the last change or orderly stop, while that change has not baked.
    pub starts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub source: Source,
    /// Each with the number of its claim, or zero until it is stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_size: Option<usize>,
    pub config: Bundle,
}

impl Record {
    /// `listed` is what `config` loads as, unless it is the settings.
    pub fn new(source: Source, config: Bundle, listed: Option<&Listed>) -> Self {
        let hosts = listed.iter().flat_map(|tenant| &tenant.hosts).map(|host| (host.clone(), 0));
        let (pool, shard_size) =
            listed.map_or((None, None), |t| (t.pool.clone(), t.terms.shard_size));
        Self { source, hosts: hosts.collect(), pool, shard_size, config }
    }

    /// What marks the files' version as rolled back, when `undone` gives way to `restored`. Zero stands
    /// for no version. If the text was changed it is the text's digest, so that renewing a certificate
    /// does not bring that text back.
    pub fn hold(undone: Option<&Self>, restored: Option<&Self>) -> Option<u64> {
        let [undone, restored] = [undone, restored]
            .map(|record| record.filter(|r| r.source != Source::Api).map(|r| &r.config));
        let digests = [Bundle::text_digest, Bundle::digest]
            .map(|digest| [undone, restored].map(|one| one.map_or(0, digest)));
        digests.into_iter().find_map(|[undone, restored]| (undone != restored).then_some(undone))
    }
}

/// The better claim is the lesser.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Claim(pub(super) Source, pub(super) u64, pub(super) String);

#[derive(Serialize, Deserialize)]
pub struct Change {
    pub before: Option<Record>,
    pub after: Option<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Files,
    Api,
    Rollback,
    /// A rollback that the router made itself.
    Crash,
}

/// The admin API shows this too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generation {
    pub generation: u64,
    /// RFC 3339.
    pub time: String,
    pub cause: Cause,
    /// Whether it changed the settings.
    pub settings: bool,
    /// How many tenants it changed, and the first few.
    pub changed: usize,
    pub tenants: Vec<String>,
    /// The generation whose state a rollback brought back.
    pub restores: Option<u64>,
    /// It is not forgotten before this time.
    pub keep_until: Option<String>,
}

impl Generation {
    /// What it changed, in words.
    pub fn subjects(&self) -> String {
        let more = self.changed.saturating_sub(self.tenants.len());
        let mut parts: Vec<_> =
            self.settings.then(|| "the settings".to_owned()).into_iter().collect();
        parts.extend(
            self.tenants.iter().cloned().chain((more > 0).then(|| format!("{more} more tenants"))),
        );
        parts.join(", ")
    }
}
