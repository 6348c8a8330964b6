//! One change, pushed to three routers.

use serde_json::{Value, json};

use crate::support::{Mock, OK, Router, Setup, listener, pool, under_load, wait_until};

struct Routers {
    routers: [Router; 3],
    operator: Setup,
    _workers: [Mock; 3],
}

impl Routers {
    /// The pools `broken` and `slow` pass every check but traffic.
    fn start() -> Self {
        let slow = Mock::answering(|_| {
            std::thread::sleep(std::time::Duration::from_millis(300));
            OK
        });
        let workers = [
            Mock::answering(|_| OK),
            Mock::answering(|_| "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n"),
            slow,
        ];
        let pools = ["web", "broken", "slow"].into_iter().zip(&workers);
        let pools: String =
            pools.map(|(name, worker)| pool("", &[&worker.address]).replace("web", name)).collect();
        let config = format!(
            "tenancy = {{}}\nreload.bake = '0s'\n{}{pools}",
            listener("http", "pool = 'web'")
        );
        let routers =
            [(); 3].map(|()| Setup::new(&config).file("state/admin.token", "shared").start());
        routers.iter().for_each(|router| drop(router.put("a", json!({ "hosts": ["a"] }))));
        Self { routers, operator: Setup::new("").file("token", "shared"), _workers: workers }
    }

    fn roll_out(&self, change: &Value, flags: &str) -> Value {
        self.operator
            .write("change", format!("{change}\n{}", json!({ "name": "new", "hosts": ["new"] })));
        let routers =
            self.routers.each_ref().map(|router| router.admin_address().to_string()).join(",");
        let line = format!("rollout change --token-file token --router {routers} {flags}");
        self.operator.json(&line.split(' ').collect::<Vec<_>>())
    }

    fn reached(&self) -> [bool; 3] {
        self.routers.each_ref().map(|router| router.admin("GET", "/v1/tenants/new").status() == 200)
    }

    fn generations(&self) -> [u64; 3] {
        self.routers.each_ref().map(|router| router.config()["generation"].as_u64().unwrap())
    }
}

fn harmless() -> Value {
    json!({ "name": "a", "hosts": ["a", "b"] })
}

#[test]
fn a_change_that_fails_only_under_traffic_stops_at_the_canary_and_is_undone() {
    let fleet = Routers::start();
    for (key, value, reason) in [
        ("pool", json!("broken"), "tenant a: "),
        ("pool", json!("slow"), "requests take"),
        ("hosts", json!(["typo"]), "all traffic: "),
    ] {
        let mut change = harmless();
        change[key] = value;
        under_load(&[fleet.routers[0].address(0)], "a", || {
            let report = fleet.roll_out(&change, "--bake 25s");
            assert!(
                report["outcome"] == "rolled_back"
                    && report["reason"].as_str().unwrap().contains(reason),
                "{report}"
            );
        });
        assert_eq!((fleet.reached(), &fleet.generations()[1..]), ([false; 3], &[2, 2][..]));
        assert_eq!(fleet.routers[0].get("a", "/").status(), 200);
    }
}

#[test]
fn a_restart_in_an_earlier_wave_undoes_every_wave_and_nothing_else() {
    let fleet = Routers::start();
    assert_eq!(fleet.roll_out(&harmless(), "--bake 10ms --pause-after 1")["outcome"], "paused");
    fleet.routers[0].put("bystander", json!({}));
    std::thread::scope(|scope| {
        let rollout = scope.spawn(|| fleet.roll_out(&harmless(), "--bake 25s"));
        wait_until("the second wave has it", || fleet.reached() == [true, true, false]);
        fleet.routers[0].crash();
        assert!(rollout.join().unwrap()["reason"].as_str().unwrap().contains("has restarted"));
    });
    assert_eq!(fleet.reached(), [false; 3]);
    assert_eq!(fleet.routers[0].admin("GET", "/v1/tenants/bystander").status(), 200);
}

#[test]
fn a_paused_rollout_goes_on_wave_by_wave_or_is_aborted() {
    let fleet = Routers::start();
    let step = |flags: &str| {
        (
            fleet.roll_out(&harmless(), &format!("--bake 10ms {flags}"))["outcome"].take(),
            fleet.reached(),
        )
    };
    assert_eq!(step("--min-requests 1"), (json!("paused"), [true, false, false]));
    assert_eq!(step("--abort"), (json!("rolled_back"), [false; 3]));
    assert_eq!(step("--pause-after 1"), (json!("paused"), [true, false, false]));
    assert_eq!(step("--pause-after 1"), (json!("paused"), [true, true, false]));
    assert_eq!(step("--pause-after 1"), (json!("done"), [true; 3]));
    assert!(!fleet.operator.path("change.rollout").exists());

    let rejected = fleet.roll_out(&json!({ "name": "a", "pool": "nowhere" }), "--bake 10ms");
    assert!(rejected["reason"].as_str().unwrap().contains("there is no pool"), "{rejected}");
}
