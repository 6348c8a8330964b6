//! The updates that routers share, as one router knows them. There is no I/O or clock here.
//!
//! The API server puts all writes in one order, so what it holds is the truth. A router writes only
//! updates of its own, and only until it has seen them there. So nothing can echo.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use iris_config::provider::{QuarantineUpdate, QuarantineUpdateKind, StoredSubject};
use iris_config::time::{parse_timestamp, timestamp};
use iris_core::{Subject, Time};
use serde::{Deserialize, Serialize};

/// Of verdicts, and again of manual quarantines, so that no tenant can crowd a manual one out.
const MAX_UPDATES: usize = 500;

/// With `MAX_UPDATES`, this keeps a ConfigMap under its limit of 1 MiB.
const MAX_TEXT: usize = 900;

/// Each router that sees the same harm would extend the verdict to about the same time.
const SAME_EXPIRY: Duration = Duration::from_secs(2);

/// A ConfigMap's `data`: an update for each pool and subject.
pub type Data = BTreeMap<String, String>;

type QuarantineUpdates = BTreeMap<String, QuarantineUpdate>;

/// Routers of different releases read each other's. Add only optional fields.
#[derive(Serialize, Deserialize)]
struct StoredUpdate {
    pool: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    /// In place of `tenant`, so that no router takes a verdict on a pattern for one on its tenant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subject: Option<StoredSubject>,
    kind: QuarantineUpdateKind,
    time: String,
    expires: String,
    #[serde(default)]
    relapses: u32,
}

#[derive(Default)]
pub struct SharedState {
    shared: QuarantineUpdates,
    /// This router's own, not yet seen in `shared`.
    pending: QuarantineUpdates,
}

impl SharedState {
    /// Takes an update of this router.
    pub fn add(&mut self, mut update: QuarantineUpdate) {
        let key = key(&update);
        if let Some(known) = self.pending.get(&key).or(self.shared.get(&key)) {
            let is_live = update.time < known.expires;
            let is_covered = match known.kind {
                QuarantineUpdateKind::Manual => is_live,
                QuarantineUpdateKind::Found => {
                    is_live && update.expires <= known.expires + SAME_EXPIRY
                }
                // Or the others would never hear of the release.
                QuarantineUpdateKind::Released => self.pending.contains_key(&key),
            };
            if update.kind == QuarantineUpdateKind::Found && is_covered {
                return;
            }
            // It answers what is known here, so it is later even if this clock is slow.
            update.time = update.time.max(known.time + Duration::from_millis(1));
        }
        // As it will be read back, with times rounded.
        let Some(update) = write(&update).and_then(|text| read(&text)) else { return };
        self.pending.insert(key, update);
        trim(&mut self.pending);
    }

    /// Takes what the API server holds now, and returns what to put in force, in order.
    pub fn update(&mut self, data: &Data, now: Time) -> Vec<QuarantineUpdate> {
        let all = data.values().filter_map(|text| read(text)).map(|update| (key(&update), update));
        let mut shared: QuarantineUpdates =
            all.filter(|(_, update)| now < update.expires).collect();
        trim(&mut shared);
        let mut to_apply = Vec::new();
        for (key, update) in &shared {
            let before = self.shared.get(key);
            if self.pending.get(key).is_some_and(|own| supersedes(own, update)) {
                continue;
            }
            if self.pending.remove(key).is_none() && before == Some(update) {
                continue;
            }
            // No verdict replaces a manual quarantine, so a release in between was missed.
            if update.kind == QuarantineUpdateKind::Found
                && before.is_some_and(|b| b.kind == QuarantineUpdateKind::Manual)
            {
                to_apply.push(QuarantineUpdate {
                    kind: QuarantineUpdateKind::Released,
                    ..update.clone()
                });
            }
            to_apply.push(update.clone());
        }
        self.shared = shared;
        to_apply
    }

    /// The shared quarantines that nothing here has overtaken.
    pub fn quarantines(&self) -> impl Iterator<Item = &QuarantineUpdate> {
        let settled = self.shared.iter().filter(|(key, _)| !self.pending.contains_key(*key));
        settled
            .map(|(_, update)| update)
            .filter(|update| update.kind != QuarantineUpdateKind::Released)
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// What the API server should hold, if this router has anything to add.
    pub fn draft(&mut self, now: Time) -> Option<Data> {
        let mut all = self.shared.clone();
        all.extend(self.pending.clone());
        all.retain(|_, update| now < update.expires);
        trim(&mut all);
        self.pending.retain(|key, _| all.contains_key(key));
        let texts = all.into_iter().filter_map(|(key, update)| Some((key, write(&update)?)));
        self.has_pending().then(|| texts.collect())
    }
}

fn supersedes(own: &QuarantineUpdate, theirs: &QuarantineUpdate) -> bool {
    match (own.kind, theirs.kind) {
        (QuarantineUpdateKind::Found, QuarantineUpdateKind::Manual) => false,
        (QuarantineUpdateKind::Found, QuarantineUpdateKind::Found) => {
            theirs.expires + SAME_EXPIRY < own.expires
        }
        (QuarantineUpdateKind::Manual, QuarantineUpdateKind::Found) => true,
        _ => theirs.time < own.time,
    }
}

/// Names can hold characters that a key cannot.
fn key(update: &QuarantineUpdate) -> String {
    let name = match update.subject.whole_tenant() {
        Some(tenant) => format!("{}\0{tenant}", update.pool),
        None => {
            let wildcards = update.subject.pattern.map_or(0, |pattern| pattern.wildcards());
            format!("{}\0{}\0{wildcards}", update.pool, update.subject)
        }
    };
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(name.as_bytes()))
}

/// Keeps the newest, and quarantines before releases.
fn trim(updates: &mut QuarantineUpdates) {
    if updates.len() <= MAX_UPDATES {
        return;
    }
    let mut all: Vec<_> = std::mem::take(updates).into_iter().collect();
    all.sort_by_key(|(_, update)| {
        (update.kind == QuarantineUpdateKind::Released, Reverse(update.time))
    });
    let (found, manual): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(_, update)| update.kind == QuarantineUpdateKind::Found);
    updates.extend([found, manual].into_iter().flat_map(|some| some.into_iter().take(MAX_UPDATES)));
}

fn write(update: &QuarantineUpdate) -> Option<String> {
    let QuarantineUpdate { pool, subject, kind, time, expires, relapses } = update.clone();
    let tenant = subject.whole_tenant().map(ToString::to_string);
    let subject = tenant.is_none().then(|| StoredSubject::from(&subject));
    let time = timestamp(time);
    let expires = timestamp(expires);
    let text = serde_json::to_string(&StoredUpdate {
        pool,
        tenant,
        subject,
        kind,
        time,
        expires,
        relapses,
    });
    text.ok().filter(|text| text.len() <= MAX_TEXT)
}

fn read(text: &str) -> Option<QuarantineUpdate> {
    let StoredUpdate { pool, tenant, subject, kind, time, expires, relapses } =
        serde_json::from_str(text).ok()?;
    let time = parse_timestamp(&time)?;
    let expires = parse_timestamp(&expires)?;
    let subject = tenant.as_deref().map(Subject::from).or_else(|| subject?.read())?;
    // People can edit a ConfigMap, and the name goes into logs and look-ups.
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_graphic());
    (subject.tenant.as_deref().is_none_or(is_name) && text.len() <= MAX_TEXT)
        .then_some(QuarantineUpdate { pool, subject, kind, time, expires, relapses })
}

#[cfg(test)]
mod tests;
