//! What clients can make a pool remember. A program of its own, since it replaces the allocator.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use iris_core::{
    Accused, Affinity, Case, Client, Event, LayerSpec, Lease, Loss, Pattern, Pool, PoolSpec,
    PoolTenant, RequestLabel, Rng, Selection, Subject, TenantPolicy, TenantState, Time, Withheld,
    Work, WorkerSpec,
};

const MIB: f64 = (1 << 20) as f64;
const TENANTS: usize = 1000;

/// As many as a pool keeps.
const MAX_CASES: usize = 10_000;

struct Flood<'a> {
    pool: &'a Pool,
    tenants: Vec<Arc<PoolTenant>>,
    now: Time,
    rng: Rng,
    addresses: u32,
}

impl<'a> Flood<'a> {
    fn new(pool: &'a Pool) -> Self {
        let tenant = |number| pool.tenant(&format!("t{number}"), TenantPolicy::new(2));
        let tenants = (0..TENANTS).map(tenant).collect();
        Self { pool, tenants, now: Time::ZERO, rng: Rng::with_seed(1), addresses: 0 }
    }

    fn new_client(&mut self) -> Client {
        self.addresses += 1;
        IpAddr::from(self.addresses.to_be_bytes()).into()
    }

    /// To any tenant, with a new path. Letters alone are never taken for a value.
    fn send(&mut self, client: Client) -> Option<Lease<'a>> {
        let name: String = (0..12).map(|_| self.rng.lowercase()).collect();
        let path = format!("/files/{name}/{}", self.rng.lowercase());
        let label = RequestLabel::new(Pattern::new("GET", &path), Some(client), b"id");

        let tenant = &self.tenants[self.rng.usize(..TENANTS)];
        let selection = self.pool.select_with(
            tenant,
            Work::Request,
            &label,
            Affinity::NONE,
            self.now,
            &mut self.rng,
        );
        let Selection::To(mut lease) = selection else { return None };
        lease.sent(self.now, true, &label);
        Some(lease)
    }

    /// Each request is from a new address, and a tenth of them fail.
    fn serve(&mut self, requests: usize) {
        for _ in 0..requests {
            let client = self.new_client();
            let Some(mut lease) = self.send(client) else { continue };
            self.now = self.now + Duration::from_micros(20);
            lease.answered(self.now, self.rng.u8(..10) > 0);
            lease.finished(self.now);
        }
    }

    fn kill(&mut self, client: Client, pause: Duration) -> Vec<Event> {
        self.now = self.now + pause;
        if let Some(mut lease) = self.send(client) {
            lease.lost(self.now, Loss::Closed);
        }
        self.pool.tick(self.now, &mut self.rng)
    }

    /// A new address kills workers until the evidence is enough. Returns its case.
    fn convict_client(&mut self) -> Case {
        let client = self.new_client();
        for _ in 0..12 {
            self.serve(4);
            self.kill(client, Duration::from_millis(100));
            let case = self.pool.case(subject(client), self.now);
            if case.state != TenantState::Normal {
                return case;
            }
        }
        panic!("twelve crashes gave no verdict on {client}");
    }

    /// Most are restored as copies of a real one, which is much quicker than crashing workers.
    fn fill_cases(&mut self) {
        let real = (0..100).map(|_| self.convict_client());
        let case = real.max_by_key(|case| case.evidence.exhibits.len()).expect("a case");
        let verdict = case.verdict.expect("a verdict");
        for _ in self.pool.convicted().len()..MAX_CASES {
            let accused = Accused { subject: subject(self.new_client()), tenant: None };
            self.pool.restore(accused, &verdict, case.evidence.clone(), self.now);
        }
        assert_eq!(self.convict_client().withheld, Some(Withheld::Capped));
    }
}

fn subject(client: Client) -> Subject {
    Subject { client: Some(client), ..Subject::default() }
}

#[test]
fn a_million_invented_paths_and_addresses_take_at_most_64_mib() {
    let workers: Vec<_> =
        (0..8).map(|number| WorkerSpec::new(format!("w{number}"), None)).collect();
    let layer = |number| LayerSpec { name: format!("l{number}"), workers: workers.clone() };
    let mut spec = PoolSpec { layers: (0..4).map(layer).collect(), ..PoolSpec::default() };
    spec.quarantine.quiet = Duration::from_secs(86_400);

    let heap = allocation_counter::measure(|| {
        let pool = Pool::new("seed", &spec);
        let mut flood = Flood::new(&pool);
        flood.fill_cases();

        // Crashes without a culprit stay in the incident log, each with all the witnesses that it may have.
        let mut full_incidents = 0;
        for _ in 0..100 {
            flood.serve(10_000);
            let client = flood.new_client();
            let events = flood.kill(client, Duration::from_millis(1));
            let is_full = |event: &Event| matches!(event, Event::Lost(incident) if incident.requests.len() == 512);
            full_incidents += usize::from(events.iter().any(is_full));
        }
        assert!(full_incidents >= 64, "{full_incidents}");
    });

    let peak = heap.bytes_max as f64 / MIB;
    println!("the heap peaked at {peak:.1} MiB");
    assert!(peak <= 64.0, "{peak} MiB");
}
