//! What a router's clones and leases share, and the thread that tends it.

use std::io;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use iris_core::{PoolSpec, Rng, TICK, Time};
use parking_lot::Mutex;

use super::Topology;
use super::alarms::Alarms;
use super::plan::Plan;
use super::tenants::Tenants;

/// A tenant's state is forgotten after one to two of these without a lease.
const TENANT_SWEEP: Duration = Duration::from_secs(30);

pub(super) struct Shared {
    pub(super) tenants: Tenants,
    pub(super) alarms: Alarms,
    plan: ArcSwap<Plan>,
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
            plan: ArcSwap::from_pointee(Plan::new(topology, &base, None, Time::ZERO)),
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

    pub(super) fn plan(&self) -> Arc<Plan> {
        self.plan.load_full()
    }

    pub(super) fn replan(&self, topology: &Topology) {
        let base = self.base.lock();
        self.plan.store(Arc::new(Plan::new(topology, &base, Some(&self.plan()), self.now())));
    }

    /// For what must not go to a plan that is being replaced.
    pub(super) fn order<T>(&self, give: impl FnOnce(&Plan) -> T) -> T {
        let _steady = self.base.lock();
        give(&self.plan())
    }

    /// Asks for the next tick at once: with a poison tenant, each millisecond can cost a worker.
    pub(super) fn hurry(&self) {
        self.tender.get().into_iter().for_each(Thread::unpark);
    }
}

fn tend(shared: &Weak<Shared>) {
    let (mut rng, mut swept) = (Rng::new(), Instant::now());
    while let Some(shared) = shared.upgrade() {
        let (began, plan, now) = (Instant::now(), shared.plan(), shared.now());
        plan.recall_rested(now);
        plan.pool.tick(now, &mut rng);
        shared.alarms.ring(now);
        let took = began.elapsed();
        if swept.elapsed() >= TENANT_SWEEP {
            shared.tenants.forget_idle(now);
            swept = began;
        }
        drop((shared, plan));
        // However often it is hurried, this takes at most half of a core.
        thread::sleep(took);
        thread::park_timeout(TICK);
    }
}
