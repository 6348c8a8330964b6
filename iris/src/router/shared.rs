//! What a router's clones and leases share, and the thread that tends it.

use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Instant;

use arc_swap::ArcSwap;
use iris_core::{PoolSpec, Rng, TICK, TenantTable, Time};
use parking_lot::Mutex;

use super::Topology;
use super::alarms::Alarms;
use super::snapshot::Snapshot;
use super::tenants::Tenants;

pub(super) struct Shared {
    pub(super) tenants: Tenants,
    pub(super) alarms: Alarms,
    snapshot: ArcSwap<Snapshot>,
    /// The policies of every plan. Held while the plan is replaced, and while it is given an order.
    base: Mutex<PoolSpec>,
    started: Instant,
    tender: OnceLock<Thread>,
}

impl Shared {
    /// The thread ends soon after the last reference has gone.
    pub(super) fn start(
        topology: &Topology,
        base: PoolSpec,
        tenants: Tenants,
    ) -> io::Result<Arc<Self>> {
        let shared = Arc::new(Self {
            tenants,
            alarms: Alarms::default(),
            snapshot: ArcSwap::from_pointee(Snapshot::new(topology, &base, None, Time::ZERO)),
            base: Mutex::new(base),
            started: Instant::now(),
            tender: OnceLock::new(),
        });
        let weak = Arc::downgrade(&shared);
        let tender =
            thread::Builder::new().name("iris-router".into()).spawn(move || tend(&weak))?;
        shared.tender.get_or_init(|| tender.thread().clone());
        Ok(shared)
    }

    pub(super) fn now(&self) -> Time {
        Time::ZERO + self.started.elapsed()
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub(super) fn publish_snapshot(&self, topology: &Topology) {
        let base = self.base.lock();
        self.snapshot.store(Arc::new(Snapshot::new(
            topology,
            &base,
            Some(&self.snapshot()),
            self.now(),
        )));
    }

    /// For what must not go to a plan that is being replaced.
    pub(super) fn with_snapshot_locked<T>(&self, give: impl FnOnce(&Snapshot) -> T) -> T {
        let _steady = self.base.lock();
        give(&self.snapshot())
    }

    /// Asks for the next tick at once: with a poison tenant, each millisecond can cost a worker.
    pub(super) fn tick_now(&self) {
        self.tender.get().into_iter().for_each(Thread::unpark);
    }
}

fn tend(shared: &Weak<Shared>) {
    let mut rng = Rng::new();
    let mut swept = Instant::now();
    while let Some(shared) = shared.upgrade() {
        let began = Instant::now();
        let snapshot = shared.snapshot();
        let now = shared.now();
        snapshot.recall_rested(now);
        snapshot.pool.tick(now, &mut rng);
        shared.alarms.ring(now);
        let took = began.elapsed();
        if swept.elapsed() >= TenantTable::SWEEP {
            shared.tenants.table.forget_idle(&[snapshot.pool.id()], now);
            swept = began;
        }
        drop((shared, snapshot));
        // However often it is hurried, this takes at most half of a core.
        thread::sleep(took);
        thread::park_timeout(TICK);
    }
}
