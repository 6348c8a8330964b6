use std::collections::HashMap;
use std::time::{Duration, Instant};

use iris::{Lease, Outcome, Quarantine, Refusal, Request, Router, TenantState, Worker};

use crate::routing::reach;
use crate::{fleet, wait_until};

/// Workers that take a moment to restart, and that nobody probes.
struct World {
    router: Router,
    dead_until: HashMap<Worker, Instant>,
    restart: Duration,
    crashes: usize,
}

impl World {
    fn new(automatic_quarantine: bool) -> Self {
        let builder = Router::builder(fleet(2, 12).worker_capacity(32).build().unwrap());
        let router = builder.automatic_quarantine(automatic_quarantine).build().unwrap();
        Self { router, dead_until: HashMap::new(), restart: Duration::from_millis(150), crashes: 0 }
    }

    fn connect(&self, tenant: &str) -> Option<Lease> {
        let mut lease = self.router.blocking_route(tenant).ok()?;
        while self.dead_until.get(lease.worker()).is_some_and(|&until| Instant::now() < until) {
            lease = lease.blocking_retry(Outcome::Refused).ok()?;
        }
        Some(lease)
    }

    /// A request of each of 100 tenants is in flight when the poison strikes. `end` is what becomes
    /// of those at the worker that it kills.
    fn round(&mut self, end: impl Fn(Lease)) {
        let mut leases: Vec<_> = (0..100).filter_map(|n| self.connect(&format!("t{n}"))).collect();
        if let Some(poison) = self.connect("mallory") {
            let victim = poison.worker().clone();
            leases.extract_if(.., |lease| *lease.worker() == victim).chain([poison]).for_each(end);
            self.dead_until.insert(victim, Instant::now() + self.restart);
            self.crashes += 1;
        }
        leases.into_iter().for_each(|lease| lease.finish(Outcome::Succeeded));
    }

    /// The poison's rounds are apart, as those of separate requests are.
    fn play_until(&mut self, end: impl Fn(Lease), is_over: impl Fn(&Self) -> bool) {
        let mut next = Instant::now();
        wait_until("the drill is over", || {
            if Instant::now() >= next {
                self.round(&end);
                next = Instant::now() + Duration::from_millis(200);
            }
            let others = (0..100).filter_map(|n| self.connect(&format!("t{n}")));
            others.for_each(|lease| lease.finish(Outcome::Succeeded));
            is_over(self)
        });
    }
}

fn assert_only_the_culprit_is_quarantined(mut world: World, outcome: Outcome) {
    let is_caught = |world: &World| world.router.state("mallory") == TenantState::Quarantined;
    world.play_until(|lease| lease.finish(outcome), is_caught);
    let mut accused = world.router.accused();
    accused.retain(|(_, state)| *state == TenantState::Quarantined);
    assert_eq!(accused, [("mallory".to_owned(), TenantState::Quarantined)]);
    assert!(world.crashes <= 20, "it took {} crashes", world.crashes);
}

#[test]
fn crashes_that_are_reported_convict_their_tenant() {
    assert_only_the_culprit_is_quarantined(World::new(true), Outcome::Crashed);
}

#[test]
fn broken_leases_convict_their_tenant_if_the_worker_then_refuses_others() {
    let world = World { restart: Duration::from_millis(700), ..World::new(true) };
    assert_only_the_culprit_is_quarantined(world, Outcome::Broken);
}

#[test]
fn nobody_is_accused_while_automatic_quarantine_is_off() {
    let mut world = World::new(false);
    world.play_until(
        |lease| lease.finish(Outcome::Crashed),
        |world| {
            assert_eq!(world.router.accused(), []);
            world.crashes >= 12
        },
    );
}

#[test]
fn dropped_leases_blame_nobody() {
    let mut world = World::new(true);
    let mut next = Instant::now();
    wait_until("twelve rounds are over", || {
        if Instant::now() >= next {
            world.round(drop);
            // The worker lives on: only the leases were let go.
            world.dead_until.clear();
            next = Instant::now() + Duration::from_millis(100);
        }
        assert_eq!(world.router.accused(), []);
        world.crashes >= 12
    });
}

#[test]
fn a_manual_quarantine_confines_a_tenant_across_topologies_until_it_ends() {
    let router = Router::builder(fleet(2, 8).build().unwrap()).build().unwrap();
    router.quarantine("Acme", None).unwrap();
    router.set_topology(fleet(2, 9).build().unwrap());
    assert_eq!(router.accused(), [("acme".to_owned(), TenantState::Quarantined)]);
    assert_eq!(reach(&router, "acme").len(), 1);
    let retried = router.blocking_route("acme").unwrap().blocking_retry(Outcome::Unsent);
    assert_eq!(retried.unwrap_err(), Refusal::Quarantined);

    assert!(router.release("ACME") && !router.release("acme"));
    assert_eq!(reach(&router, "acme").len(), 4);

    router.quarantine("acme", Some(Duration::from_millis(1))).unwrap();
    wait_until("it lapses", || router.state("acme") != TenantState::Quarantined);
}

/// Workers behind supervisors: a deadly request is lost, and nothing else is.
fn convict(router: &Router, deadly: impl Fn(u8) -> Request<'static>) -> Quarantine {
    let mut round = 0;
    wait_until("there is a verdict", || {
        round += 1;
        for n in 0..40 {
            let request = Request::new(TENANTS[n % 4]).operation("GET", PAGES[n % 3]);
            let lease = router.blocking_route_request(request.client([10, 0, 0, n as u8].into()));
            lease.unwrap().finish(Outcome::Succeeded);
        }
        let mut lease = router.blocking_route_request(deadly(round));
        while let Ok(lost) = lease {
            lease = lost.blocking_retry(Outcome::Lost);
        }
        !router.quarantines().is_empty()
    });
    router.quarantines().remove(0)
}

const TENANTS: [&str; 4] = ["acme", "birch", "cobalt", "delta"];
const PAGES: [&str; 3] = ["/items/1", "/orders/2", "/search?q=x"];

#[test]
fn a_deadly_operation_is_refused_and_its_tenant_is_not() {
    let router = Router::builder(fleet(2, 4).build().unwrap()).build().unwrap();
    let export = |n: u8| Request::new("acme").operation("GET", &format!("/reports/{n}/export"));
    let verdict = convict(&router, |n| export(n).client([10, 0, 0, n % 10 * 4].into()));
    assert_eq!(verdict.to_string(), "pattern GET /reports/*/export of tenant acme");
    assert_eq!(router.blocking_route_request(export(0)).unwrap_err(), Refusal::Quarantined);
    assert_eq!(router.state("acme"), TenantState::Normal);

    assert!(router.release("acme") && !router.release_quarantine(&verdict));
    assert!(router.blocking_route_request(export(0)).is_ok());
}

#[test]
fn a_deadly_client_is_refused_at_every_tenant() {
    let router = Router::builder(fleet(2, 4).build().unwrap()).build().unwrap();
    let visit = |n: u8| {
        let request =
            Request::new(TENANTS[usize::from(n % 4)]).operation("GET", PAGES[usize::from(n % 3)]);
        request.client([203, 0, 113, 9].into())
    };
    let verdict = convict(&router, visit);
    assert_eq!(
        (verdict.tenant(), verdict.pattern(), verdict.client()),
        (None, None, Some("203.0.113.9".into()))
    );
    assert!((0..4).all(|n| router.blocking_route_request(visit(n)).is_err()));
    assert!(router.release_quarantine(&verdict) && router.blocking_route_request(visit(0)).is_ok());
}
