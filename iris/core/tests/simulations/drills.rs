//! The faults of the drills on the drills' fleet, judged by the median of five seeds.

use iris_core::sim::{Effect, Fault, Scenario, Sender};
use iris_core::{Event, Subject, SubjectKind};

use crate::{Runs, drill, seconds};

#[track_caller]
fn at_most(what: &str, figure: f64, limit: f64) {
    println!("{}: {what} {figure:.3}", std::thread::current().name().unwrap_or_default());
    assert!(figure <= limit, "{what} is {figure}, over {limit}");
}

/// Plays a scenario in which at most `percent` of other tenants' requests may fail.
#[track_caller]
fn contained(scenario: Scenario, percent: f64) -> Runs {
    let runs = Runs::new(&scenario, 5);
    at_most("% failed", runs.percent_failed(), percent);
    runs
}

#[track_caller]
fn assert_p99_near_calm(runs: &Runs) {
    at_most("p99 against calm", runs.median(|_, o| o.p99[1].div_duration_f64(o.p99[0])), 1.25);
}

#[test]
fn the_same_seed_gives_the_same_result() {
    let play = |seed| format!("{:?}", Scenario { seed, routers: 3, ..drill("hang") }.simulate());
    assert_eq!(play(1), play(1));
    assert_ne!(play(1), play(2));
}

#[test]
fn without_a_fault_nothing_fails_and_nothing_is_decided() {
    for (_, result) in Runs::new(&drill("none"), 5).0 {
        assert!(result.counts.others_sent > 7000);
        assert_eq!((result.counts.others_failed, result.events), (0, Vec::new()));
    }
}

#[test]
fn poison() {
    let runs = contained(drill("poison"), 0.1);
    assert_eq!(runs.convictions(), 5);
    at_most("seconds of the calm p99", runs.median(|_, o| o.p99[0].as_secs_f64()), 0.41);
    at_most("crashes", runs.median(|_, result| result.harms as f64), 5.0);
}

/// Plays a scenario that must end in one verdict, on a subject of this kind, within five crashes.
#[track_caller]
fn pinpointed(scenario: Scenario, kind: SubjectKind, percent: f64) -> Runs {
    let runs = contained(scenario, percent);
    assert_eq!(runs.convictions(), 5);
    at_most("crashes", runs.median(|_, result| result.harms as f64), 5.0);
    for (_, result) in &runs.0 {
        assert_eq!(Vec::from_iter(result.quarantined().iter().map(Subject::kind)), [kind]);
    }
    runs
}

#[test]
fn a_bad_endpoint_costs_its_tenant_little_else() {
    let busiest = Scenario { culprit_rank: Some(0), ..drill("poison") };
    for scenario in [drill("bad-endpoint"), busiest] {
        let runs = pinpointed(scenario, SubjectKind::Pattern, 0.1);
        at_most(
            "% of its own failed",
            runs.median(|_, o| o.counts.own_failed_share() * 100.0),
            1.0,
        );
    }
}

#[test]
fn rare_poison() {
    let fault = Fault::Requests { from: Sender::Tenants(1), rate: 0.3, effect: Effect::Crash };
    let scenario = Scenario { fault, phases: seconds([5, 37, 3]), ..Scenario::default() };
    pinpointed(scenario, SubjectKind::Pattern, 0.1);
}

#[test]
fn two_poisons() {
    let fault = Fault::Requests { from: Sender::Tenants(2), rate: 20.0, effect: Effect::Crash };
    let runs = contained(Scenario { fault, ..Scenario::default() }, 0.1);
    assert_eq!(runs.convictions(), 5);
    at_most("crashes", runs.median(|_, result| result.harms as f64), 8.0);
}

#[test]
fn a_shared_endpoint_and_a_stranger_get_no_tenant_named() {
    for (fault, kind) in
        [("shared-endpoint", SubjectKind::Pattern), ("stranger", SubjectKind::Client)]
    {
        for (_, result) in pinpointed(drill(fault), kind, 0.1).0 {
            assert_eq!(result.quarantined()[0].tenant, None);
        }
    }
}

#[test]
fn wide_poison_ends_in_a_verdict_on_the_whole_tenant() {
    let runs = contained(drill("wide-poison"), 0.1);
    at_most("crashes", runs.median(|_, result| result.harms as f64), 12.0);
    for (_, result) in runs.0 {
        assert_eq!(result.quarantined().last().map(Subject::kind), Some(SubjectKind::Tenant));
    }
}

#[test]
fn poison_on_eight_workers() {
    let small = Scenario { layers: 2, layer_size: 4, rate: 125.0, ..drill("poison") };
    pinpointed(small, SubjectKind::Pattern, 0.75);
    let one_host = Scenario { layers: 1, rate: 125.0, ..drill("poison") };
    pinpointed(one_host, SubjectKind::Pattern, 1.0);
}

#[test]
fn behind_a_prefork_server_no_other_request_fails() {
    let faults = [
        ("poison", SubjectKind::Pattern),
        ("shared-endpoint", SubjectKind::Pattern),
        ("stranger", SubjectKind::Client),
    ];
    for (fault, kind) in faults {
        pinpointed(Scenario { prefork: true, ..drill(fault) }, kind, 0.0);
    }
}

#[test]
fn long_polls_raise_no_alarm_and_run_once() {
    for knows_capacity in [true, false] {
        for (_, result) in Runs::new(&Scenario { knows_capacity, ..drill("long-polls") }, 5).0 {
            assert!(result.counts.extra_answered > 40);
            assert_eq!((result.alarms, result.hedges, result.counts.others_failed), (0, 0, 0));
            assert_eq!(result.events, []);
        }
    }
}

#[test]
fn a_failing_worker_is_found_and_no_other() {
    let runs = contained(drill("failing-worker"), 0.75);
    at_most("traffic kept", runs.median(|s, o| o.counts.traffic_kept(s.injections()[0].1)), 0.25);
    for (scenario, result) in runs.0 {
        let events: Vec<_> = result.events.into_iter().map(|(.., event)| event).collect();
        assert_eq!(events, [Event::Failing { worker: scenario.injections()[0].1 }]);
    }
}

#[test]
fn delayed_poison() {
    assert_eq!(contained(drill("delayed-poison"), 0.1).convictions(), 5);
}

#[test]
fn poison_through_a_relay() {
    assert_eq!(contained(Scenario { layer4: true, ..drill("poison") }, 1.0).convictions(), 5);
}

#[test]
fn hang() {
    assert_eq!(contained(drill("hang"), 1.0).convictions(), 5);
}

#[test]
fn a_tenant_that_stops_hanging_workers_returns_to_normal() {
    let runs = Runs::new(&Scenario { phases: seconds([5, 15, 90]), ..drill("hang") }, 5);
    assert_eq!(runs.convictions(), 5);
    for (_, result) in runs.0 {
        for convicted in result.quarantined() {
            let is_about = |event: &&Event| {
                use Event::{Probation, Quarantined, Released};
                matches!(event, Quarantined { subject, .. } | Probation { subject } | Released { subject, .. } if *subject == convicted)
            };
            let last: Vec<_> = result
                .events
                .iter()
                .rev()
                .map(|(.., event)| event)
                .filter(is_about)
                .take(2)
                .collect();
            assert!(
                matches!(last[..], [Event::Released { .. }, Event::Probation { .. }]),
                "{last:?}"
            );
        }
    }
}

/// A hog that hangs up early is the same to the core: a lease lasts until the worker answers.
#[test]
fn hog() {
    assert_p99_near_calm(&contained(drill("hog"), 0.0));
}

#[test]
fn three_hogs() {
    assert_p99_near_calm(&contained(drill("three-hogs"), 0.1));
}

#[test]
fn hogs_share_workers_by_weight() {
    let runs = contained(Scenario { culprit_weight: 2, ..drill("three-hogs") }, 0.1);
    let ratio = runs.median(|_, result| result.counts.contested_ratio().unwrap());
    at_most("distance of the shares from 2:1", (ratio - 2.0).abs(), 0.3);
}

#[test]
fn hog_with_capacity_unknown() {
    contained(Scenario { knows_capacity: false, ..drill("hog") }, 0.1);
}

#[test]
fn storm() {
    let runs = contained(drill("storm"), 0.0);
    let reached = runs.median(|_, o| o.counts.extra_answered as f64 / o.counts.extra_sent as f64);
    at_most("share that reached a worker", reached, 0.2);
}

#[test]
fn big_tenant() {
    let runs = contained(Scenario { phases: seconds([5, 15, 45]), ..drill("big-tenant") }, 0.1);
    let served = runs.median(|_, o| o.counts.settled_served as f64 / o.counts.settled_sent as f64);
    at_most("share unserved after 12 s", 1.0 - served, 0.05);
    for (scenario, result) in &runs.0 {
        assert!((9..=16).contains(&result.counts.extra_by_worker.len()));
        let culprit = Scenario::tenant_name(scenario.culprits()[0]);
        let last_size = result.events.iter().rev().find_map(|(.., event)| match event {
            Event::Resized { tenant, to, .. } if **tenant == culprit => Some(*to),
            _ => None,
        });
        assert_eq!(last_size, Some(8));
    }
}

#[test]
fn slow_worker_and_busy_worker() {
    // The requests that are at a worker when it slows down are left there, and miss their deadline.
    for (fault, percent) in [("slow-worker", 0.4), ("busy-worker", 0.1)] {
        let kept = contained(drill(fault), percent)
            .median(|s, o| o.counts.traffic_kept(s.injections()[0].1));
        at_most("traffic kept", kept, 0.5);
    }
}

#[test]
fn a_lost_layer_fails_only_posts_in_flight() {
    for (scenario, result) in Runs::new(&drill("layer-lost"), 5).0 {
        let start = scenario.fault_span().start;
        let in_flight = start - scenario.service..start;
        let posts = scenario.arrivals().filter(|a| a.is_post && in_flight.contains(&a.at)).count();
        assert_eq!(result.harms, 8);
        assert_eq!(result.counts.others_failed, result.counts.others_failed_posts);
        assert!(result.counts.others_failed <= posts as u64);
    }
}

#[test]
fn random_crashes() {
    let runs = contained(drill("random-crashes"), 0.35);
    assert!(runs.0.iter().all(|(_, result)| result.harms == 30));
}
