//! Pools that are not told their capacity, small workers, and overload.

use std::time::Duration;

use iris_core::sim::{Effect, Fault, Scenario, Sender, SimulationResult};

use crate::{Runs, drill, seconds};

fn unknown(scenario: Scenario) -> Scenario {
    Scenario { knows_capacity: false, ..scenario }
}

/// Two layers of four, with 100 ms of service, at this share of their capacity.
fn small_fleet(slots: u32, load: f64) -> Scenario {
    let service = Duration::from_millis(100);
    let rate = load * 8.0 * f64::from(slots) / service.as_secs_f64();
    Scenario { layers: 2, layer_size: 4, slots, service, rate, ..Scenario::default() }
}

/// The share of the fleet's capacity that went to requests which were answered in time.
fn goodput(scenario: &Scenario, result: &SimulationResult) -> f64 {
    let good = result.counts.others_sent.saturating_sub(result.counts.others_failed) as f64;
    let slots = scenario.workers() as f64 * f64::from(scenario.slots);
    good * scenario.service.div_duration_f64(scenario.phases[1]) / slots
}

#[test]
fn every_drill_goes_as_well_without_a_capacity_as_with_it() {
    let mut worse = Vec::new();
    for (name, _) in Fault::NAMED {
        let [told, learned] = [drill(name), unknown(drill(name))].map(|one| Runs::new(&one, 5));
        let p99 = |runs: &Runs| runs.median(|_, result| result.p99[1].as_secs_f64());
        let row = |runs: &Runs| (runs.percent_failed(), p99(runs), runs.convictions());
        let (told, learned) = (row(&told), row(&learned));
        println!("{name}: told {told:.3?}, learned {learned:.3?}");
        if learned.0 > 1.5 * told.0 + 0.05 || learned.1 > 1.15 * told.1 || learned.2 + 1 < told.2 {
            worse.push(name);
        }
    }
    assert!(worse.is_empty(), "{worse:?}");
}

#[test]
fn overload_from_the_first_moment_teaches_the_capacity_and_keeps_the_goodput() {
    let mut missed = Vec::new();
    for slots in [1, 2, 4, 16, 100] {
        for varied_service in [false, true] {
            let phases = if slots > 16 { seconds([0, 5, 0]) } else { seconds([0, 30, 0]) };
            let scenario = Scenario { varied_service, phases, ..small_fleet(slots, 2.0) };
            let [told, learned] =
                [scenario.clone(), unknown(scenario)].map(|one| Runs::new(&one, 1));
            let figures = &learned.0[0].1.learned_capacity;
            let (told, learned) = (told.median(goodput), learned.median(goodput));
            let row = format!(
                "{slots} slots, varied {varied_service}: {figures:?}, goodput {learned:.2} against {told:.2}"
            );
            println!("{row}");
            let is_close = figures.iter().all(|&figure| 2 * figure >= slots && figure <= 2 * slots);
            missed.extend((!is_close || told < 0.9 || learned < 0.9).then_some(row));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn a_worker_with_room_to_spare_holds_no_request_back() {
    for (service, varied_service) in [(1, true), (20, false), (20, true), (400, true)] {
        let service = Duration::from_millis(service);
        let roomy = Scenario { service, varied_service, rate: 1000.0, ..small_fleet(1000, 0.0) };
        let roomy = Scenario { deadline: service * 20 + Duration::from_secs(1), ..roomy };
        let [told, learned] = [roomy.clone(), unknown(roomy)].map(|one| Runs::new(&one, 3));
        let p99 = |runs: &Runs| runs.median(|_, result| result.p99[1].as_secs_f64());
        assert_eq!(learned.percent_failed(), 0.0);
        assert!(
            p99(&learned) < 1.1 * p99(&told),
            "{service:?}: {} against {}",
            p99(&learned),
            p99(&told)
        );
    }
}

#[test]
fn a_hog_on_small_workers_leaves_room_for_the_others() {
    let hog = Fault::Requests {
        from: Sender::Tenants(1),
        rate: 50.0,
        effect: Effect::Slow(Duration::from_secs(2)),
    };
    let mut missed = Vec::new();
    for slots in [1, 2, 4] {
        for (layers, knows_capacity) in [(1, true), (1, false), (2, true), (2, false)] {
            let fleet = small_fleet(slots, 0.25);
            let scenario =
                Scenario { fault: hog, layers, layer_size: 8 / layers, knows_capacity, ..fleet };
            let runs = Runs::new(&scenario, 5);
            let p99 = runs.median(|_, result| result.p99[1].as_secs_f64());
            let served = runs.median(|_, result| result.counts.extra_answered as f64);
            let failed = runs.percent_failed();
            let row = format!(
                "{slots} slots, {layers} layers, told {knows_capacity}: {failed:.2}% failed, p99 {p99:.2} s, {served} for the hog"
            );
            println!("{row}");
            missed.extend((failed > 0.0 || p99 > 1.0 || served < 5.0).then_some(row));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn a_slow_endpoint_costs_its_tenant_little_else() {
    for knows_capacity in [true, false] {
        let runs = Runs::new(&Scenario { knows_capacity, ..drill("slow-endpoint") }, 5);
        let own = runs.median(|_, result| result.counts.own_failed_share());
        assert_eq!((own, runs.percent_failed()), (0.0, 0.0));
    }
}
