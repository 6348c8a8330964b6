//! Learning a worker's capacity, and what its streams cost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use iris_core::{
    Event, Lease, Pool, PoolSpec, PoolTenant, RequestLabel, Selection, TICK, Ticket, Time,
};

use crate::fixture::Fixture;
use crate::{SelectionExt, get, millis, spec};

const STEP: Duration = Duration::from_millis(5);

fn learning(capacity: Option<u32>) -> PoolSpec {
    PoolSpec { learns_capacity: true, ..spec(1, 1, capacity) }
}

/// A client that asks again as soon as it has an answer.
#[derive(Clone)]
struct Client {
    tenant: Arc<PoolTenant>,
    label: RequestLabel,
    takes: Duration,
}

/// The pool's one worker, which queues what its threads cannot take.
struct Server<'a> {
    fixture: Fixture<'a>,
    threads: usize,
    idle: Vec<Client>,
    queued: Vec<(Client, Ticket<'a>)>,
    waiting: VecDeque<(Client, Lease<'a>)>,
    running: Vec<(Time, Client, Lease<'a>)>,
}

impl<'a> Server<'a> {
    fn new(pool: &'a Pool, threads: usize) -> Self {
        let fixture = Fixture::new(pool, 8);
        Self {
            fixture,
            threads,
            idle: Vec::new(),
            queued: Vec::new(),
            waiting: VecDeque::new(),
            running: Vec::new(),
        }
    }

    /// Replaces the clients. They belong to the first `tenants` in turn.
    fn set_clients(&mut self, count: usize, tenants: usize, path: &str, takes: u64) {
        self.queued.clear();
        self.waiting.clear();
        self.running.clear();
        let client = |n: usize| Client {
            tenant: self.fixture.bystanders[n % tenants].clone(),
            label: get(path, 1),
            takes: millis(takes),
        };
        self.idle = (0..count).map(client).collect();
    }

    /// Returns the lowest estimate on the way, and the last.
    fn run(&mut self, seconds: u32) -> (u32, u32) {
        let estimate = |this: &Self| this.fixture.pool.workers()[0].learned_capacity().unwrap();
        let mut lowest = estimate(self);
        for step in 0..seconds * 200 {
            self.step();
            if step % 10 == 0 {
                self.fixture.tick();
                lowest = lowest.min(estimate(self));
            }
        }
        (lowest, estimate(self))
    }

    fn step(&mut self) {
        self.fixture.now = self.fixture.now + STEP;
        let now = self.fixture.now;
        for (_, client, mut lease) in self.running.extract_if(.., |(end, ..)| *end <= now) {
            lease.answered(now, true);
            lease.finished(now);
            self.idle.push(client);
        }

        let is_granted = |(_, ticket): &mut (_, Ticket<'_>)| ticket.is_granted(Waker::noop());
        let granted = self.queued.extract_if(.., is_granted);
        let mut leased: Vec<_> =
            granted.map(|(client, ticket)| (client, ticket.redeem().unwrap())).collect();
        for client in std::mem::take(&mut self.idle) {
            match self.fixture.select_as(&client.tenant, &client.label) {
                Selection::To(lease) => leased.push((client, lease)),
                selection => self.queued.push((client, selection.ticket())),
            }
        }
        for (client, mut lease) in leased {
            lease.sent(now, true, &client.label);
            self.waiting.push_back((client, lease));
        }

        while self.running.len() < self.threads
            && let Some((client, lease)) = self.waiting.pop_front()
        {
            self.running.push((now + client.takes, client, lease));
        }
    }
}

#[test]
fn the_estimate_follows_each_deploy() {
    let pool = Pool::new("seed", &learning(None));
    let mut server = Server::new(&pool, 1);
    server.set_clients(64, 8, "/page", 100);
    for threads in [16, 4, 1, 32] {
        server.threads = threads;
        assert_eq!(server.run(40).1 as usize, threads);
        assert_eq!(pool.workers()[0].capacity(), Some(threads as u32));
    }
}

#[test]
fn a_deploy_that_is_only_slower_keeps_its_capacity() {
    let pool = Pool::new("seed", &learning(None));
    let mut server = Server::new(&pool, 16);
    for takes in [100, 400, 20] {
        server.set_clients(64, 8, "/page", takes);
        assert_eq!(server.run(20).1, 16, "at {takes} ms");
    }
}

#[test]
fn one_tenants_slow_requests_cannot_lower_the_estimate() {
    for path in ["/page", "/report"] {
        let pool = Pool::new("seed", &learning(None));
        let mut server = Server::new(&pool, 16);
        server.set_clients(64, 8, "/page", 50);
        server.run(10);
        server.set_clients(64, 1, path, 2000);
        let (lowest, last) = server.run(30);
        assert!(lowest == 16 && last <= 32, "{path}: {lowest}, {last}");
    }
}

#[test]
fn an_event_loop_gets_all_its_load_from_the_start() {
    let pool = Pool::new("seed", &learning(None));
    let mut server = Server::new(&pool, usize::MAX);
    server.set_clients(400, 8, "/page", 100);
    assert_eq!(server.run(1).1, 400);
    assert_eq!((server.running.len(), pool.workers()[0].capacity()), (400, None));
}

#[test]
fn the_estimate_survives_a_reload_and_gives_way_to_a_configured_number() {
    let pool = Pool::new("seed", &learning(None));
    let mut server = Server::new(&pool, 4);
    server.set_clients(32, 8, "/page", 100);
    server.run(5);

    let grown = pool.reconfigure("seed", &PoolSpec { learns_capacity: true, ..spec(1, 2, None) });
    grown.tick(server.fixture.now, &mut server.fixture.rng);
    let capacities =
        |pool: &Pool| Vec::from_iter(pool.workers().iter().map(|worker| worker.capacity()));
    assert_eq!(capacities(&grown), [Some(4); 2], "the new worker is taken to be like its peer");

    let configured = grown.reconfigure("seed", &learning(Some(9)));
    let worker = &configured.workers()[0];
    assert_eq!((worker.capacity(), worker.learned_capacity()), (Some(9), None));
}

#[test]
fn long_polls_beyond_what_is_proven_go_on_once_a_probe_shows_room() {
    for is_answered in [true, false] {
        let pool = Pool::new("seed", &learning(None));
        let mut server = Server::new(&pool, usize::MAX);
        server.set_clients(2, 2, "/page", 50);
        server.run(1);
        server.set_clients(100, 1, "/poll", 60_000);
        server.run(5);
        assert!(server.running.len() < 10);

        let now = server.fixture.now;
        assert!(pool.workers()[0].is_silent(now));
        pool.workers()[0].note_probe_reply(now, is_answered.then_some(now));
        server.run(1);
        assert_eq!(server.running.len() == 100, is_answered);
    }
}

#[test]
fn a_stream_holds_its_slot_unless_a_probe_is_answered_beside_it() {
    for capacity in [Some(1), None] {
        for is_answered in [true, false] {
            let pool = Pool::new("seed", &learning(capacity));
            let mut fixture = Fixture::new(&pool, 1);
            let acme = fixture.bystanders[0].clone();
            let mut stream = fixture.send(&acme);
            stream.answered(fixture.now, true);
            stream.become_stream();
            let next = fixture.select(&acme).ticket();
            fixture.pass(TICK);
            assert_eq!(fixture.events, [Event::ProbeWanted { worker: 0 }]);

            pool.workers()[0].note_probe_reply(fixture.now, is_answered.then_some(fixture.now));
            fixture.pass(TICK);
            assert_eq!(next.is_granted(Waker::noop()), is_answered);
            drop(stream);
            assert!(next.redeem().is_ok());
        }
    }
}
