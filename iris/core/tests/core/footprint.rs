//! Whatever happens, a tenant stays in its footprint and no slot is lost.

use std::sync::Arc;
use std::task::Waker;

use iris_core::{
    Failure, Lease, Pool, PoolTenant, Probe, Rng, Selection, Strategy, TenantState, Ticket, Work,
};
use proptest::prelude::{prop_assert, prop_assert_eq, proptest};

use crate::fixture::Fixture;
use crate::{NO_LABEL, SelectionExt, at, fill, millis, spec, tenant};

/// Random events, with the invariants checked after each.
struct Chaos<'a> {
    fixture: Fixture<'a>,
    size: usize,
    /// Without failures, so that footprints get to grow.
    is_calm: bool,
    held: Vec<(Arc<PoolTenant>, Lease<'a>)>,
    waiting: Vec<(Arc<PoolTenant>, Ticket<'a>)>,
}

impl<'a> Chaos<'a> {
    fn step(&mut self) {
        let Fixture { pool, now, rng, bystanders, .. } = &mut self.fixture;
        let pool = *pool;
        let now = *now;
        // The first tenant is the busiest.
        let tenant = bystanders[rng.usize(..12).saturating_sub(8)].clone();
        let worker = rng.usize(..pool.workers().len());
        match rng.u8(..if self.is_calm { 40 } else { 56 }) {
            0..20 => {
                let selection = pool.select(&tenant, Work::Request, now, rng);
                self.follow(tenant, selection);
            }
            20..34 if !self.held.is_empty() => {
                let (_, mut lease) = self.held.remove(0);
                lease.answered(now, self.is_calm || rng.bool());
            }
            34..40 => {
                let span = millis(rng.u64(..200));
                self.fixture.pass(span);
            }
            40..45 if !self.held.is_empty() => {
                let (tenant, lease) = self.held.swap_remove(rng.usize(..self.held.len()));
                let failures =
                    [Failure::Refused, Failure::Unsent, Failure::Replayable, Failure::Final];
                if rng.bool() {
                    pool.record_probe(lease.worker(), Probe::Refused, now);
                }
                if let Ok(selection) = lease.retry(failures[rng.usize(..4)], NO_LABEL, now, rng) {
                    self.follow(tenant, selection);
                }
            }
            45..47 if !self.held.is_empty() => {
                let (tenant, lease) = &mut self.held[0];
                if let Some((tenant, lease)) =
                    lease.hedge(NO_LABEL, now, rng).map(|new| (tenant.clone(), new))
                {
                    self.follow(tenant, Selection::To(lease));
                }
            }
            47..52 => (0..2).for_each(|_| self.fixture.probe(worker, Probe::Passed)),
            52 => self.fixture.probe(worker, Probe::Failed),
            53 => pool.workers()[worker].set_drained(rng.u8(..4) == 0),
            54 => pool.workers()[worker].report_load(rng.f32() * 2.0, now),
            55 if rng.u8(..4) == 0 => pool.quarantine(&tenant, Some(now + millis(1000))),
            55 => _ = pool.release(&tenant),
            _ => {}
        }
        self.check_invariants();
        self.collect_tickets();
        self.check_invariants();

        let taken: u32 = pool.workers().iter().map(|worker| worker.requests()).sum();
        assert_eq!(taken as usize, self.held.len());
        assert!(pool.workers().iter().all(|worker| worker.requests() <= 2));
    }

    fn check_invariants(&self) {
        let leases = self.held.iter().map(|(_, lease)| lease);
        self.fixture.pool.check_invariants(leases, &self.fixture.bystanders);
    }

    fn follow(&mut self, tenant: Arc<PoolTenant>, selection: Selection<'a>) {
        match selection {
            Selection::To(lease) => {
                assert!(self.fixture.pool.workers()[lease.worker()].in_service());
                if tenant.state() == TenantState::Quarantined {
                    assert_eq!(tenant.footprint().next(), Some(lease.worker()));
                }
                self.hold(tenant, lease);
            }
            Selection::Wait(ticket) => self.waiting.push((tenant, ticket)),
            Selection::Refuse(_) => {}
        }
    }

    fn collect_tickets(&mut self) {
        let now = self.fixture.now;
        let ended = self.waiting.extract_if(.., |(_, ticket)| {
            ticket.is_granted(Waker::noop()) || ticket.deadline() <= now
        });
        for (tenant, ticket) in ended.collect::<Vec<_>>() {
            if let Ok(lease) = ticket.redeem() {
                self.hold(tenant, lease);
            }
        }
    }

    fn hold(&mut self, tenant: Arc<PoolTenant>, mut lease: Lease<'a>) {
        let pool = self.fixture.pool;
        let layer = pool.workers()[lease.worker()].layer();
        let layer = pool.layers().position(|name| name == layer).unwrap();
        let layers = pool.layers().len();
        let base = pool.placement().footprint(tenant.name(), self.size).len();
        let grown = self.size + (tenant.footprint().len() - base) / layers;
        assert!(grown <= (2 * self.size).min(pool.workers().len() / layers / 2).max(self.size));
        assert!(pool.placement().shard(tenant.name(), layer, grown).contains(&lease.worker()));
        lease.sent(self.fixture.now, true, NO_LABEL);
        self.held.push((tenant, lease));
    }
}

fn small_pool(layers: usize, workers: usize, partition: bool) -> Pool {
    let mut spec = spec(layers, workers, Some(2));
    spec.strategy = if partition { Strategy::Partition } else { Strategy::Shuffle };
    spec.admission.wait = Some(millis(100));
    Pool::new("seed", &spec)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_sequence_of_events_sends_a_tenant_outside_its_footprint_or_loses_a_slot(
        seed: u64, layers in 1..5usize, workers in 1..9usize, size in 1..4usize, partition: bool,
    ) {
        let pool = small_pool(layers, workers, partition);
        let mut fixture = Fixture::new(&pool, 0);
        fixture.bystanders = ["a", "b", "c", "d"].map(|name| tenant(&pool, name, size)).into();
        fixture.rng = Rng::with_seed(seed);
        let mut chaos = Chaos { fixture, size, is_calm: true, held: Vec::new(), waiting: Vec::new() };
        (0..600).for_each(|_| chaos.step());
        chaos.is_calm = false;
        (0..900).for_each(|_| chaos.step());

        let Chaos { mut fixture, held, waiting, .. } = chaos;
        drop((held, waiting));
        for (number, worker) in pool.workers().iter().enumerate() {
            worker.set_drained(false);
            (0..2).for_each(|_| fixture.probe(number, Probe::Passed));
        }
        for hours in 1..4 {
            fixture.now = at(hours * 3600);
            fixture.tick();
            pool.check_invariants([], &fixture.bystanders);
        }
        for tenant in &fixture.bystanders {
            prop_assert_eq!((tenant.state(), tenant.queued()), (TenantState::Normal, 0));
            prop_assert_eq!(fill(&pool, tenant).len(), 2 * tenant.footprint().len());
        }
    }

    #[test]
    fn a_tenant_is_served_at_once_exactly_if_one_of_its_live_workers_has_room(
        seed: u64, layers in 1..5usize, workers in 1..9usize, size in 1..4usize, partition: bool,
    ) {
        let pool = small_pool(layers, workers, partition);
        let rng = &mut Rng::with_seed(seed);
        let tenants = ["a", "b", "c"].map(|name| tenant(&pool, name, size));
        let mut held = Vec::new();
        for second in 0..300 {
            let probe = [Probe::Passed, Probe::Passed, Probe::Failed, Probe::Refused][rng.usize(..4)];
            pool.record_probe(rng.usize(..layers * workers), probe, at(second));
            held.retain(|_| rng.u8(..20) > 0);

            let tenant = &tenants[rng.usize(..3)];
            let mut own = tenant.footprint().map(|worker| &pool.workers()[worker]);
            let possible = own.any(|worker| worker.in_service() && worker.requests() < 2);
            let lease = pool.select(tenant, Work::Request, at(second), rng).served();
            prop_assert_eq!(lease.is_some(), possible);
            prop_assert!(lease.iter().all(|lease| pool.workers()[lease.worker()].in_service()));
            held.extend(lease);
            pool.check_invariants(&held, &tenants);
        }
    }
}
