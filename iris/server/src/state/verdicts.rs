//! Quarantines and drains, between the core and the state folder.

use std::io;

use iris_config::time::{parse_timestamp, timestamp};
use iris_config::{Index as _, Key};
use iris_core::{Evidence, Exhibit, Harm, TenantLimits, Verdict, Worker};

use super::{Direct, Pool, ServerState, Snapshot};
use crate::store::verdicts::{self as stored, Saved, WorkerName};

impl Pool {
    pub fn worker_name(&self, worker: usize) -> WorkerName {
        WorkerName {
            pool: self.config.name.clone(),
            layer: self.routing.workers()[worker].layer().to_owned(),
            id: self.routing.workers()[worker].id().to_owned(),
        }
    }

    pub fn describe_evidence(&self, evidence: &Evidence) -> stored::Evidence {
        let exhibit = |exhibit: &Exhibit| stored::Exhibit {
            time: timestamp(exhibit.at),
            worker: self.worker_name(exhibit.worker),
            harm: if exhibit.harm == Harm::Hang { stored::Harm::Hang } else { stored::Harm::Crash },
            requests: exhibit.requests,
            all_requests: exhibit.all_requests,
            trial: exhibit.was_trial,
        };
        let &Evidence { score, needed, absences, .. } = evidence;
        stored::Evidence {
            score,
            needed,
            absences,
            present_at: evidence.exhibits.iter().map(exhibit).collect(),
        }
    }

    pub(super) fn drained(&self) -> impl Iterator<Item = WorkerName> {
        let drained = self.routing.members().filter(|&w| self.routing.workers()[w].is_drained());
        drained.map(|worker| self.worker_name(worker))
    }

    fn find_worker(&self, name: &WorkerName) -> Option<usize> {
        self.routing.members().find(|&number| {
            let worker = &self.routing.workers()[number];
            self.config.name == name.pool && worker.layer() == name.layer && worker.id() == name.id
        })
    }

    /// Exhibits at workers that have left the config are dropped.
    fn read_evidence(&self, evidence: &stored::Evidence) -> Evidence {
        let exhibit = |exhibit: &stored::Exhibit| {
            Some(Exhibit {
                at: parse_timestamp(&exhibit.time)?,
                worker: self.find_worker(&exhibit.worker)?,
                harm: if exhibit.harm == stored::Harm::Hang { Harm::Hang } else { Harm::Crash },
                requests: exhibit.requests,
                all_requests: exhibit.all_requests,
                was_trial: exhibit.trial,
            })
        };
        let &stored::Evidence { score, needed, absences, .. } = evidence;
        Evidence {
            score,
            needed,
            absences,
            exhibits: evidence.present_at.iter().filter_map(exhibit).collect(),
        }
    }
}

impl Snapshot {
    pub(super) fn worker(&self, name: &WorkerName) -> Option<&Worker> {
        let pool = self.pool(&name.pool)?;
        Some(&pool.routing.workers()[pool.find_worker(name)?])
    }

    /// Returns whether there is such a worker.
    pub(super) fn drain(&self, name: &WorkerName) -> bool {
        self.worker(name).inspect(|worker| worker.set_drained(true)).is_some()
    }
}

impl ServerState {
    /// `None` if the tenant is not listed, or does not load. It may read the store.
    pub fn limits_of(&self, name: &str) -> Option<TenantLimits> {
        Direct(&self.catalog).find(Key::Name(name)).ok().flatten().map(|entry| entry.listed.limits)
    }

    pub fn restore_verdicts(&self) -> io::Result<()> {
        let Saved { verdicts, mut drained } = self.state_dir.load_verdicts()?;
        for saved in &verdicts {
            let &stored::Verdict { manual, on_probation, relapses, .. } = saved;
            let expires = saved.expires.as_deref().and_then(parse_timestamp);
            let verdict = Verdict { manual, on_probation, expires, relapses };
            let limits = self.limits_of(&saved.tenant);
            self.with_snapshot_locked(|snapshot| {
                let position = snapshot.config.find_pool(&saved.pool)?;
                let pool = &snapshot.pools[position];
                let tenant = snapshot.place(&saved.tenant, limits, position);
                pool.routing.restore(
                    &tenant,
                    &verdict,
                    pool.read_evidence(&saved.evidence),
                    self.now(),
                );
                Some(())
            });
        }
        let overlay = &mut *self.overlay.lock();
        drained.retain(|name| !self.snapshot().drain(name));
        overlay.awaited_drains = drained;
        Ok(())
    }

    /// While it does not, another process may.
    pub fn set_saves_verdicts(&self, saves: bool) {
        *self.saves.lock() = saves;
    }

    /// Blocks until the file is on disk.
    pub fn save_verdicts(&self) -> io::Result<()> {
        // Locked first, so that no older picture can be written after a newer one.
        let saves = self.saves.lock();
        let mut saved = Saved::default();
        if !*saves {
            return Err(io::Error::other("another process is taking over"));
        }
        // The evidence may name workers of any plan but a later one.
        self.with_snapshot_locked(|snapshot| {
            for pool in &snapshot.pools {
                saved.drained.extend(pool.drained());
                saved.verdicts.extend(pool.routing.accused().iter().filter_map(|tenant| {
                    let case = pool.routing.case(tenant, self.now());
                    let Verdict { manual, on_probation, expires, relapses } = case.verdict?;
                    Some(stored::Verdict {
                        pool: pool.config.name.clone(),
                        tenant: tenant.name().to_string(),
                        manual,
                        on_probation,
                        expires: expires.map(timestamp),
                        relapses,
                        evidence: pool.describe_evidence(&case.evidence),
                    })
                }));
            }
        });
        self.state_dir.save_verdicts(&saved)
    }
}
