//! What survives a change to a pool or to a tenant's policy.

use std::cell::OnceCell;
use std::task::Waker;

use iris_core::{
    Event, Health, Mode, Pool, PoolSpec, Probe, Readiness, Refusal, Rng, Selection, TenantPolicy,
    TenantState, Work, WorkerSpec,
};
use proptest::prelude::proptest;

use crate::fixture::{Fixture, fleet};
use crate::{NO_LABEL, SelectionExt, add_user, ask, at, fill, spec, tenant};

fn ids(pool: &Pool, workers: impl IntoIterator<Item = usize>) -> Vec<String> {
    let name = |n: usize| format!("{}/{}", pool.workers()[n].layer(), pool.workers()[n].id());
    workers.into_iter().map(name).collect()
}

fn without(mut spec: PoolSpec, pool: &Pool, gone: usize) -> PoolSpec {
    let gone = &pool.workers()[gone];
    let layer = spec.layers.iter_mut().find(|layer| layer.name == gone.layer()).unwrap();
    layer.workers.retain(|worker| worker.id != gone.id());
    spec
}

#[test]
fn however_a_pool_came_to_be_it_places_tenants_as_a_new_one_does() {
    let mut rng = Rng::with_seed(1);
    let mut spec = spec(3, 6, Some(4));
    let mut pool = Pool::new("seed", &spec);
    let mut state = tenant(&pool, "a", 2);
    for step in 0..300 {
        let workers = &mut spec.layers[rng.usize(..3)].workers;
        match workers.len() > rng.usize(..12) {
            true => drop(workers.remove(rng.usize(..workers.len()))),
            false => workers.push(WorkerSpec::new(format!("new{step}"), Some(4))),
        }
        pool = pool.reconfigure("seed", &spec);
        state = pool.renew(&state, TenantPolicy::new(2));
        let fresh = Pool::new("seed", &spec);
        let expected = ids(&fresh, fresh.placement().footprint("a", 2));
        assert_eq!(ids(&pool, state.footprint()), expected);
    }
    assert!(pool.workers().len() <= 40, "numbers are used again: {}", pool.workers().len());
}

#[test]
fn a_worker_keeps_its_slots_and_health_unless_another_process_has_its_id() {
    let mut spec = spec(1, 2, Some(3));
    let old = Pool::new("seed", &spec);
    old.record_probe(0, Probe::Refused, at(0));
    let held = fill(&old, &tenant(&old, "a", 2));

    let new = old.reconfigure("seed", &spec);
    assert_eq!((new.workers()[0].health(), new.workers()[1].requests()), (Health::Down, 3));
    drop(held);
    assert_eq!(new.workers()[1].requests(), 0);

    spec.layers[0].workers[0].incarnation = 1;
    let newer = new.reconfigure("seed", &spec);
    assert!(newer.members().all(|worker| newer.workers()[worker].in_service()));
}

#[test]
fn a_request_that_waits_in_the_old_pool_gets_a_slot_freed_in_the_new_one() {
    let spec = spec(1, 1, Some(1));
    let old = Pool::new("seed", &spec);
    let waiting = tenant(&old, "a", 1);
    let new = old.reconfigure("seed", &spec);
    let held = ask(&new, &tenant(&new, "b", 1)).lease();
    let ticket = ask(&old, &waiting).ticket();
    drop(held);
    assert!(ticket.redeem().is_ok());
}

#[test]
fn a_new_policy_counts_what_is_in_flight_under_the_old_one() {
    let pool = crate::pool(2, 4, None);
    let old = tenant(&pool, "a", 2);
    let held = ask(&pool, &old).lease();
    let new = pool.renew(&old, TenantPolicy::new(1));
    assert_eq!(new.footprint().len(), 2);
    assert_eq!(new.in_flight(), 1);
    drop(held);
    assert_eq!(new.in_flight(), 0);
}

#[test]
fn a_quarantine_moves_on_when_its_worker_leaves_and_with_a_new_seed() {
    let spec = spec(2, 4, None);
    let old = Pool::new("seed", &spec);
    let bad = tenant(&old, "bad", 2);
    old.quarantine(&bad, None);
    let new = old.reconfigure("seed", &without(spec.clone(), &old, bad.pins().next().unwrap()));
    let reseeded = || new.reconfigure("other", &spec);
    let check = |pool: &Pool| {
        let bad = pool.renew(&bad, TenantPolicy::new(2));
        assert_eq!(bad.state(), TenantState::Quarantined);
        assert_eq!(ask(pool, &bad).lease().worker(), pool.placement().footprint("bad", 2)[0]);
        assert_eq!(pool.accused().len(), 1);
    };
    check(&new);
    check(&reseeded());
    check(&old);
}

#[test]
fn a_verdict_survives_a_change_unless_the_pool_now_only_observes() {
    let old = fleet(16, |_| ());
    let mut spec = spec(4, 8, Some(16));
    let mut fixture = Fixture::new(&old, 40);
    let bad = tenant(&old, "bad", 2);
    fixture.poison_until(&bad, TenantState::Quarantined);
    let evidence = old.case(&bad, fixture.now).evidence;
    let cited = ids(&old, evidence.exhibits.iter().map(|exhibit| exhibit.worker));

    let new = old.reconfigure("seed", &without(spec.clone(), &old, evidence.exhibits[0].worker));
    let case = new.case(&tenant(&new, "bad", 2), fixture.now);
    assert_eq!(case.state, TenantState::Quarantined);
    assert_eq!(ids(&new, case.evidence.exhibits.iter().map(|exhibit| exhibit.worker)), cited);

    spec.quarantine.mode = Mode::Observe;
    let observing = new.reconfigure("seed", &spec);
    let released = Event::Released { subject: "bad".into(), manual: false };
    assert!(observing.tick(fixture.now, &mut fixture.rng).contains(&released));
    assert_eq!(tenant(&observing, "bad", 2).pins().count(), 0);
}

#[test]
fn an_unready_worker_keeps_its_rank_and_a_terminating_one_is_a_last_resort() {
    let mut spec = spec(1, 6, None);
    let pool = Pool::new("seed", &spec);
    let [first, second] = pool.placement().footprint("a", 2)[..] else { panic!() };

    spec.layers[0].workers[first].readiness = Readiness::Unready;
    let pool = pool.reconfigure("seed", &spec);
    add_user(&pool);
    assert_eq!(ask(&pool, &tenant(&pool, "a", 1)).refusal(), Some(Refusal::NoLiveWorker));

    spec.layers[0].workers[first].readiness = Readiness::Terminating;
    let pool = pool.reconfigure("seed", &spec);
    assert_eq!(ask(&pool, &tenant(&pool, "a", 1)).lease().worker(), second);
    pool.record_probe(second, Probe::Refused, at(0));
    assert_eq!(ask(&pool, &tenant(&pool, "a", 1)).lease().worker(), first);
}

/// The pin used to be taken off the worker's placeholder, whose count then wrapped around.
#[test]
fn pin_counts_stay_right_when_a_pinned_worker_leaves() {
    let spec = spec(2, 4, None);
    let old = Pool::new("seed", &spec);
    let bad = tenant(&old, "bad", 2);
    old.quarantine(&bad, None);

    let new = old.reconfigure("seed", &without(spec, &old, bad.pins().next().unwrap()));
    new.check_invariants([], [&bad]);
}

/// Adds or removes a worker, or changes its readiness or capacity, or how quarantine is served.
fn change_at_random(spec: &mut PoolSpec, step: usize, rng: &mut Rng) {
    let workers = &mut spec.layers[rng.usize(..2)].workers;
    let Some(worker) = rng.choice(0..workers.len()).filter(|_| rng.u8(..4) > 0) else {
        return workers.push(WorkerSpec::new(format!("new{step}"), Some(2)));
    };
    let readiness = [Readiness::Ready, Readiness::Unready, Readiness::Terminating];
    match rng.u8(..4) {
        0 => drop(workers.remove(worker)),
        1 => workers[worker].readiness = readiness[rng.usize(..3)],
        2 => workers[worker].capacity = Some(rng.u32(1..4)),
        _ => spec.quarantine.has_pool = rng.bool(),
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn invariants_hold_while_a_pool_changes_under_leases_tickets_and_cases(seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        let mut spec = spec(2, 3, Some(2));
        // Leases borrow the pool in which they began, so every version is kept.
        let versions: [OnceCell<Pool>; 200] = std::array::from_fn(|_| OnceCell::new());
        let mut pool = versions[0].get_or_init(|| Pool::new("seed", &spec));
        let mut tenants = ["a", "b", "c"].map(|name| tenant(pool, name, 2));
        let mut leases = Vec::new();
        let mut tickets = Vec::new();

        for (step, version) in versions.iter().enumerate().skip(1) {
            let tenant = &mut tenants[rng.usize(..3)];
            *tenant = pool.renew(tenant, TenantPolicy::new(if rng.u8(..8) == 0 { 1 } else { 2 }));
            match rng.u8(..16) {
                0..7 => match pool.select(tenant, Work::Request, at(0), rng) {
                    Selection::Wait(ticket) => tickets.push(ticket),
                    selection => leases.extend(selection.served()),
                },
                7..10 if !leases.is_empty() => drop(leases.swap_remove(rng.usize(..leases.len()))),
                10 if !leases.is_empty() => _ = leases[0].sent(at(0), true, NO_LABEL),
                11 => pool.quarantine(tenant, None),
                12 => _ = pool.release(&*tenant),
                13 => drop(pool.tick(at(0), rng)),
                _ => {
                    change_at_random(&mut spec, step, rng);
                    pool = version.get_or_init(|| pool.reconfigure("seed", &spec));
                }
            }
            pool.check_invariants(&leases, &tenants);

            let granted = tickets.extract_if(.., |ticket| ticket.is_granted(Waker::noop()));
            leases.extend(granted.map(|ticket| ticket.redeem().unwrap()));
            pool.check_invariants(&leases, &tenants);
        }
    }
}
