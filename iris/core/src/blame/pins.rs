//! The experiment that tells a culprit from flaky workers: move the suspect, and see whether the
//! harm follows. Other tenants keep away from where it is, so the experiment also protects them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::incidents::IncidentLog;
use super::witness::RECENT;
use crate::subject::SubjectKey;
use crate::{Harm, Pool, PoolTenant, Rng, Time};

/// A suspect is moved on only while this many of its workers are left, or it would kill them all.
const SPARE_WORKERS: usize = 3;

/// A worker shows that it does not die by itself once it has been up for this long.
const PROVEN: Duration = Duration::from_secs(1);

/// Keeps a tenant to these positions in its footprint. With none, it is free.
pub(crate) fn set(pool: &Pool, tenant: &PoolTenant, positions: &[usize], repel: bool) {
    for (position, member) in tenant.members.iter().enumerate() {
        let pins = &pool.workers()[member.worker()].pins;
        let pinned = positions.contains(&position);
        member.pinned.store(pinned, Relaxed);
        match (member.repels.swap(pinned && repel, Relaxed), pinned && repel) {
            (false, true) => drop(pins.fetch_add(1, Relaxed)),
            (true, false) => {
                let before = pins.fetch_sub(1, Relaxed);
                debug_assert!(before > 0, "a pin was removed that its worker did not count");
            }
            _ => {}
        }
    }
    tenant.is_pinned.store(!positions.is_empty(), Relaxed);
}

pub(super) fn are_all_responsive(pool: &Pool, tenant: &PoolTenant) -> bool {
    tenant.pins().all(|worker| pool.workers()[worker].is_responsive())
}

/// Pins a suspect to enough workers for its load, chosen at random among the best: those that are
/// live, are no other tenant's pin, and have come to harm least.
pub(super) fn choose(pool: &Pool, tenant: &PoolTenant, incident_log: &IncidentLog, rng: &mut Rng) {
    let members = tenant.active_members();
    let worker = |position: usize| &pool.workers()[members[position].worker()];

    let live = (0..members.len()).filter(|&position| worker(position).is_responsive()).count();
    let has_live_pin = tenant.pins().any(|worker| pool.workers()[worker].is_responsive());
    if tenant.is_pinned.load(Relaxed)
        && live < SPARE_WORKERS.min(members.len() / 2)
        && !has_live_pin
    {
        return;
    }

    let mut order: Vec<_> = (0..members.len()).collect();
    rng.shuffle(&mut order);
    order.sort_by_key(|&position| {
        let others =
            worker(position).pins.load(Relaxed) - u32::from(members[position].repels.load(Relaxed));
        let harms = incident_log
            .incidents
            .iter()
            .filter(|i| i.worker == members[position].worker())
            .count();
        (!worker(position).is_responsive(), others, harms)
    });

    let half_a_worker = order
        .first()
        .and_then(|&position| worker(position).capacity())
        .map(|slots| slots.div_ceil(2));
    let wanted = tenant.in_flight().div_ceil(half_a_worker.unwrap_or(8)) as usize;
    order.truncate(wanted.min(members.len() / 2).min(live).max(1));

    // Only other tenants' requests can show that a worker hangs, so they must keep coming.
    let last = incident_log.attended(SubjectKey::of_tenant(tenant.id), RECENT).next_back();
    let needs_other_traffic =
        last.is_some_and(|(last, _)| last.finding.symptom.harm() == Harm::Hang);
    set(pool, tenant, &order, !needs_other_traffic);
}

/// A harm to a pin proves something only if the suspect could have been put elsewhere.
pub(super) fn is_trial(pool: &Pool, tenant: &PoolTenant, harmed: usize, at: Time) -> bool {
    let is_control = |number: usize| {
        let worker = &pool.workers()[number];
        let returned = worker.stats.lock().returned;
        worker.is_responsive()
            && returned.is_none_or(|returned| at.since(returned) >= PROVEN)
            && tenant.pins().all(|pin| pin != number)
    };
    tenant.pins().any(|pin| pin == harmed) && tenant.footprint().any(is_control)
}
