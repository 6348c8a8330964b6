//! What a router's clones and leases share, and the thread that runs its tick.

use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Instant;

use arc_swap::ArcSwap;
use iris_core::{PoolSpec, Rng, TICK, TenantTable, Time};
use parking_lot::Mutex;

use super::Topology;
use super::alarms::Alarms;
use super::snapshot::TopologySnapshot;
use super::tenants::TenantRegistry;

pub(super) struct Shared {
    pub(super) tenants: TenantRegistry,
    pub(super) alarms: Alarms,
    snapshot: ArcSwap<TopologySnapshot>,
    /// The policies of every snapshot. Held while the snapshot is replaced, and while it is given a
    /// command.
    base: Mutex<PoolSpec>,
    started: Instant,
    tick_thread: OnceLock<Thread>,
}

impl Shared {
    /// The thread ends soon after the last reference has gone.
    pub(super) fn start(
        topology: &Topology,
        base: PoolSpec,
        tenants: TenantRegistry,
    ) -> io::Result<Arc<Self>> {
        let shared = Arc::new(Self {
            tenants,
            alarms: Alarms::default(),
            snapshot: ArcSwap::from_pointee(TopologySnapshot::new(
                topology,
                &base,
                None,
                Time::ZERO,
            )),
            base: Mutex::new(base),
            started: Instant::now(),
            tick_thread: OnceLock::new(),
        });

        let weak = Arc::downgrade(&shared);
        let tick_thread =
            thread::Builder::new().name("iris-router".into()).spawn(move || run_ticks(&weak))?;
        shared.tick_thread.get_or_init(|| tick_thread.thread().clone());
        Ok(shared)
    }

    pub(super) fn now(&self) -> Time {
        Time::ZERO + self.started.elapsed()
    }

    pub(super) fn snapshot(&self) -> Arc<TopologySnapshot> {
        self.snapshot.load_full()
    }

    pub(super) fn publish_snapshot(&self, topology: &Topology) {
        let base = self.base.lock();
        self.snapshot.store(Arc::new(TopologySnapshot::new(
            topology,
            &base,
            Some(&self.snapshot()),
            self.now(),
        )));
    }

    /// For what must not go to a snapshot that is being replaced.
    pub(super) fn with_snapshot_locked<T>(&self, work: impl FnOnce(&TopologySnapshot) -> T) -> T {
        let _guard = self.base.lock();
        work(&self.snapshot())
    }

    /// Asks for the next tick at once: with a poison tenant, each millisecond can cost a worker.
    pub(super) fn tick_now(&self) {
        self.tick_thread.get().into_iter().for_each(Thread::unpark);
    }
}

fn run_ticks(shared: &Weak<Shared>) {
    let mut rng = Rng::new();
    let mut swept = Instant::now();
    while let Some(shared) = shared.upgrade() {
        let began = Instant::now();
        let snapshot = shared.snapshot();
        let now = shared.now();
        snapshot.retry_dead_workers(now);
        snapshot.pool.tick(now, &mut rng);
        shared.alarms.wake_due(now);
        let took = began.elapsed();
        if swept.elapsed() >= TenantTable::SWEEP {
            shared.tenants.table.forget_idle(&[snapshot.pool.id()], now);
            swept = began;
        }
        drop((shared, snapshot));
        // However often it is woken, this takes at most half of a core.
        thread::sleep(took);
        thread::park_timeout(TICK);
    }
}
