//! Quarantines and drains, between the core and the state folder.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use iris_core::{Evidence, Exhibit, Harm, Time, Verdict};

use super::{Fleet, Pool};
use crate::store::verdicts::{self as stored, Saved, WorkerName};

/// The core's clock starts at the Unix epoch.
pub fn timestamp(time: Time) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + time.since(Time::ZERO)).to_string()
}

pub(super) fn on_core_clock(time: SystemTime) -> Time {
    Time::ZERO + time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn parse_timestamp(text: &str) -> Option<Time> {
    humantime::parse_rfc3339(text).ok().map(on_core_clock)
}

impl Pool {
    pub fn worker_name(&self, worker: usize) -> WorkerName {
        WorkerName {
            pool: self.config.name.clone(),
            layer: self.routing.layer_name(worker).to_owned(),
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

    fn find_worker(&self, name: &WorkerName) -> Option<usize> {
        let (_, mut workers) = self.routing.layers().find(|(layer, _)| *layer == name.layer)?;
        workers
            .find(|&w| self.config.name == name.pool && self.routing.workers()[w].id() == name.id)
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

impl Fleet {
    pub fn restore_verdicts(&self) -> io::Result<()> {
        let saved = self.state_dir.lock().load_verdicts()?;
        for (position, pool) in self.pools.iter().enumerate() {
            for worker in saved.drained.iter().filter_map(|name| pool.find_worker(name)) {
                pool.routing.workers()[worker].set_drained(true);
            }
            for saved in saved.verdicts.iter().filter(|verdict| verdict.pool == pool.config.name) {
                let &stored::Verdict { manual, on_probation, relapses, .. } = saved;
                let expires = saved.expires.as_deref().and_then(parse_timestamp);
                let verdict = Verdict { manual, on_probation, expires, relapses };
                let (tenant, evidence) =
                    (self.tenant_in(&saved.tenant, position), pool.read_evidence(&saved.evidence));
                pool.routing.restore(&tenant.routing, &verdict, evidence, self.now());
            }
        }
        Ok(())
    }

    /// Blocks until the file is on disk.
    pub fn save_verdicts(&self) -> io::Result<()> {
        // Locked first, so that no older picture can be written after a newer one.
        let (folder, mut saved) = (self.state_dir.lock(), Saved::default());
        for pool in &self.pools {
            let drained =
                (0..pool.endpoints.len()).filter(|&w| pool.routing.workers()[w].is_drained());
            saved.drained.extend(drained.map(|worker| pool.worker_name(worker)));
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
        folder.save_verdicts(&saved)
    }
}
