//! A job queue on plain threads, with no HTTP and no async runtime. One tenant's jobs crash whichever
//! worker runs them, and the router finds out which tenant that is.
//!
//!     cargo run --example job_queue

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use iris::{Lease, Outcome, Router, TenantState, Topology, Worker};

const CULPRIT: &str = "tenant-13";

static DONE: AtomicUsize = AtomicUsize::new(0);
static CRASHES: AtomicUsize = AtomicUsize::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);

/// The lease travels with the job, so the slot is held for just as long as the worker is busy.
struct Job {
    is_poison: bool,
    lease: Lease,
}

fn main() -> Result<(), iris::Error> {
    let topology = Topology::builder("an example seed")
        .layer("host-a", (1..=8).map(|n| format!("runner-{n}")))
        .layer("host-b", (1..=8).map(|n| format!("runner-{n}")))
        .worker_capacity(1)
        .build()?;
    let inboxes: HashMap<_, _> = (topology.workers().iter())
        .map(|worker| {
            let (sender, jobs) = mpsc::channel();
            thread::spawn(move || work(jobs));
            (worker.clone(), sender)
        })
        .collect();
    let router = Router::builder(topology).build()?;

    let is_caught = || router.state(CULPRIT) == TenantState::Quarantined;
    let accused = thread::scope(|scope| {
        for n in 0..40 {
            let router = &router;
            let inboxes = &inboxes;
            scope.spawn(move || submit(&format!("tenant-{n}"), router, inboxes));
        }
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_caught() && Instant::now() < deadline {
            sleep(Duration::from_millis(10));
        }
        IS_OVER.store(true, Relaxed);
        router.accused()
    });

    println!("{} jobs done, {} crashes: {accused:?}", DONE.load(Relaxed), CRASHES.load(Relaxed));
    let confined = accused.iter().filter(|(_, state)| *state == TenantState::Quarantined);
    assert_eq!(confined.map(|(name, _)| name).collect::<Vec<_>>(), [CULPRIT]);
    Ok(())
}

fn submit(tenant: &str, router: &Router, inboxes: &HashMap<Worker, Sender<Job>>) {
    let is_poison = tenant == CULPRIT;
    while !IS_OVER.load(Relaxed) {
        // This waits in the fair queue while the tenant's workers are busy.
        match router.blocking_route(tenant) {
            Ok(lease) => {
                if let Err(unsent) = inboxes[lease.worker()].send(Job { is_poison, lease }) {
                    unsent.0.lease.finish(Outcome::Refused);
                }
            }
            Err(refusal) => println!("a job of {tenant} must wait: {refusal}"),
        }
        sleep(Duration::from_millis(if is_poison { 200 } else { 20 }));
    }
}

/// Stands for a process under a supervisor, which restarts it at once. So it stays in service, and its
/// capacity of 1 makes each broken job count as a crash.
fn work(jobs: Receiver<Job>) {
    for Job { is_poison, lease } in jobs {
        sleep(Duration::from_millis(2));
        if is_poison {
            CRASHES.fetch_add(1, Relaxed);
            lease.finish(Outcome::Broken);
        } else {
            DONE.fetch_add(1, Relaxed);
            lease.finish(Outcome::Succeeded);
        }
    }
}
