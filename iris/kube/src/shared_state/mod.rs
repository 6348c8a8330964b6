//! The rulings that routers share, as one router knows them. There is no I/O or clock here.
//!
//! The API server puts all writes in one order, so what it holds is the truth. A router writes only
//! rulings of its own, and only until it has seen them there. So nothing can echo.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use iris_config::provider::{Ruling, RulingKind};
use iris_config::time::{parse_timestamp, timestamp};
use iris_core::Time;
use serde::{Deserialize, Serialize};

/// Of verdicts, and again of operators' orders, so that no tenant can crowd an order out.
const MAX_RULINGS: usize = 500;

/// With `MAX_RULINGS`, this keeps a ConfigMap under its limit of 1 MiB.
const MAX_TEXT: usize = 900;

/// Each router that sees the same harm would extend the verdict to about the same time.
const NO_NEWS: Duration = Duration::from_secs(2);

/// A ConfigMap's `data`: a ruling for each pool and tenant.
pub type Data = BTreeMap<String, String>;

type Rulings = BTreeMap<String, Ruling>;

/// Routers of different releases read each other's. Add only optional fields.
#[derive(Serialize, Deserialize)]
struct Text {
    pool: String,
    tenant: String,
    kind: RulingKind,
    time: String,
    expires: String,
    #[serde(default)]
    relapses: u32,
}

#[derive(Default)]
pub struct Book {
    shared: Rulings,
    /// This router's own, not yet seen in `shared`.
    pending: Rulings,
}

impl Book {
    /// Takes a ruling of this router.
    pub fn add(&mut self, mut ruling: Ruling) {
        let key = key(&ruling);
        if let Some(known) = self.pending.get(&key).or(self.shared.get(&key)) {
            let is_live = ruling.time < known.expires;
            let is_covered = match known.kind {
                RulingKind::Manual => is_live,
                RulingKind::Found => is_live && ruling.expires <= known.expires + NO_NEWS,
                // Or the others would never hear of the release.
                RulingKind::Released => self.pending.contains_key(&key),
            };
            if ruling.kind == RulingKind::Found && is_covered {
                return;
            }
            // It answers what is known here, so it is later even if this clock is slow.
            ruling.time = ruling.time.max(known.time + Duration::from_millis(1));
        }
        // As it will be read back, with times rounded.
        let Some(ruling) = write(&ruling).and_then(|text| read(&text)) else { return };
        self.pending.insert(key, ruling);
        trim(&mut self.pending);
    }

    /// Takes what the API server holds now, and returns what to put in force, in order.
    pub fn update(&mut self, data: &Data, now: Time) -> Vec<Ruling> {
        let all = data.values().filter_map(|text| read(text)).map(|ruling| (key(&ruling), ruling));
        let mut shared: Rulings = all.filter(|(_, ruling)| now < ruling.expires).collect();
        trim(&mut shared);
        let mut news = Vec::new();
        for (key, ruling) in &shared {
            let before = self.shared.get(key);
            if self.pending.get(key).is_some_and(|own| supersedes(own, ruling)) {
                continue;
            }
            if self.pending.remove(key).is_none() && before == Some(ruling) {
                continue;
            }
            // No verdict replaces an order, so a release in between was missed.
            if ruling.kind == RulingKind::Found
                && before.is_some_and(|b| b.kind == RulingKind::Manual)
            {
                news.push(Ruling { kind: RulingKind::Released, ..ruling.clone() });
            }
            news.push(ruling.clone());
        }
        self.shared = shared;
        news
    }

    /// The shared quarantines that nothing here has overtaken.
    pub fn quarantines(&self) -> impl Iterator<Item = &Ruling> {
        let settled = self.shared.iter().filter(|(key, _)| !self.pending.contains_key(*key));
        settled.map(|(_, ruling)| ruling).filter(|ruling| ruling.kind != RulingKind::Released)
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// What the API server should hold, if this router has anything to add.
    pub fn draft(&mut self, now: Time) -> Option<Data> {
        let mut all = self.shared.clone();
        all.extend(self.pending.clone());
        all.retain(|_, ruling| now < ruling.expires);
        trim(&mut all);
        self.pending.retain(|key, _| all.contains_key(key));
        let texts = all.into_iter().filter_map(|(key, ruling)| Some((key, write(&ruling)?)));
        self.has_pending().then(|| texts.collect())
    }
}

fn supersedes(own: &Ruling, theirs: &Ruling) -> bool {
    match (own.kind, theirs.kind) {
        (RulingKind::Found, RulingKind::Manual) => false,
        (RulingKind::Found, RulingKind::Found) => theirs.expires + NO_NEWS < own.expires,
        (RulingKind::Manual, RulingKind::Found) => true,
        _ => theirs.time < own.time,
    }
}

/// Names can hold characters that a key cannot.
fn key(ruling: &Ruling) -> String {
    let name = format!("{}\0{}", ruling.pool, ruling.tenant);
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(name.as_bytes()))
}

/// Keeps the newest, and quarantines before releases.
fn trim(rulings: &mut Rulings) {
    if rulings.len() <= MAX_RULINGS {
        return;
    }
    let mut all: Vec<_> = std::mem::take(rulings).into_iter().collect();
    all.sort_by_key(|(_, ruling)| (ruling.kind == RulingKind::Released, Reverse(ruling.time)));
    let (found, orders): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(_, ruling)| ruling.kind == RulingKind::Found);
    rulings.extend([found, orders].into_iter().flat_map(|some| some.into_iter().take(MAX_RULINGS)));
}

fn write(ruling: &Ruling) -> Option<String> {
    let Ruling { pool, tenant, kind, time, expires, relapses } = ruling.clone();
    let (time, expires) = (timestamp(time), timestamp(expires));
    let text = serde_json::to_string(&Text { pool, tenant, kind, time, expires, relapses });
    text.ok().filter(|text| text.len() <= MAX_TEXT)
}

fn read(text: &str) -> Option<Ruling> {
    let Text { pool, tenant, kind, time, expires, relapses } = serde_json::from_str(text).ok()?;
    let (time, expires) = (parse_timestamp(&time)?, parse_timestamp(&expires)?);
    // People can edit a ConfigMap, and the name goes into logs and look-ups.
    let is_name = !tenant.is_empty() && tenant.bytes().all(|b| b.is_ascii_graphic());
    (is_name && text.len() <= MAX_TEXT).then_some(Ruling {
        pool,
        tenant,
        kind,
        time,
        expires,
        relapses,
    })
}

#[cfg(test)]
mod tests;
