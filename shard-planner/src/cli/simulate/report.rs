//! What the runs came to, and what to do about it.

use std::collections::BTreeSet;
use std::time::Duration;

use iris_core::sim::{Fault, Injection, Scenario, SimulationResult};
use iris_core::{Event, Subject, SubjectKind};
use serde::Serialize;

use crate::report::words::{counted, percent};

/// The drills allow this share of other tenants' requests to fail.
const CONTAINED: f64 = 0.001;

/// Busier than this, a fleet has no room for the load of the workers that a fault takes.
const CROWDED: f64 = 0.55;

/// On fewer workers, footprints overlap too much to tell a culprit from its neighbours quickly.
const SMALL_FLEET: usize = 16;

#[derive(Serialize)]
pub(super) struct SimulationReport<'a> {
    pub(super) fault: &'a str,
    /// The share of all slots that the load needs, without the fault.
    pub(super) utilization: f64,
    /// The median of the runs.
    pub(super) failed_share: f64,
    pub(super) runs: Vec<RunReport>,
    pub(super) advice: String,
}

#[derive(Serialize)]
pub(super) struct RunReport {
    pub(super) seed: u64,
    /// These five are of the tenants that do not cause the fault.
    pub(super) requests: u64,
    pub(super) failed: u64,
    pub(super) failed_share: f64,
    pub(super) tenants_hurt: usize,
    pub(super) p99_seconds: Phases,
    /// Crashes and hangs.
    pub(super) harms: u64,
    /// The crashes and hangs that routers reported. Each router counts by itself.
    pub(super) alarms: u64,
    pub(super) bad_tenants: BTreeSet<String>,
    /// Of the bad tenants' usual requests, if they sent any.
    pub(super) own_failed_share: Option<f64>,
    /// The tenants that a verdict names, whole or in part.
    pub(super) quarantined: BTreeSet<String>,
    /// In the order in which they first fell.
    pub(super) verdicts: Vec<VerdictReport>,
    /// Whether the verdicts name all that causes the fault.
    #[serde(skip)]
    is_solved: bool,
    /// From the start of the fault to the first verdict of any router.
    pub(super) seconds_to_verdict: Option<f64>,
    /// Each worker's answers to requests from during the fault.
    #[serde(skip)]
    pub(super) answers: Vec<u32>,
}

#[derive(Serialize)]
pub(super) struct VerdictReport {
    kind: &'static str,
    tenant: Option<String>,
    pattern: Option<String>,
    client: Option<String>,
    /// It restrains only a bad tenant, or only the fault's requests.
    guilty: bool,
    #[serde(skip)]
    pub(super) subject: Subject,
}

#[derive(Serialize)]
pub(super) struct Phases {
    pub(super) calm: f64,
    pub(super) fault: f64,
}

impl VerdictReport {
    fn new(scenario: &Scenario, subject: Subject) -> Self {
        Self {
            kind: match subject.kind() {
                SubjectKind::Tenant => "tenant",
                SubjectKind::Pattern => "pattern",
                SubjectKind::Client => "client",
            },
            tenant: subject.tenant.as_deref().map(str::to_owned),
            pattern: subject.pattern.map(|pattern| pattern.to_string()),
            client: subject.client.map(|client| client.to_string()),
            guilty: scenario.is_guilty(&subject),
            subject,
        }
    }
}

impl RunReport {
    pub(super) fn new(scenario: &Scenario, outcome: &SimulationResult) -> Self {
        let counts = &outcome.counts;
        let [calm, fault] = outcome.p99.map(|p99| p99.as_secs_f64());
        let verdict = outcome.events.iter().find(|(.., e)| matches!(e, Event::Quarantined { .. }));
        let to_verdict = verdict.map(|(at, ..)| at.since(scenario.fault_span().start));
        let subjects = outcome.quarantined();
        let tenants = subjects.iter().filter_map(|subject| subject.tenant.as_deref());
        Self {
            seed: scenario.seed,
            requests: counts.others_sent,
            failed: counts.others_failed,
            // Failures just before and after the fault count too, so an overloaded fleet would exceed 1.
            failed_share: counts.failed_share().min(1.0),
            tenants_hurt: counts.others_hurt.len(),
            p99_seconds: Phases { calm, fault },
            harms: outcome.harms,
            alarms: outcome.alarms,
            bad_tenants: scenario.culprits().into_iter().map(Scenario::tenant_name).collect(),
            own_failed_share: (counts.own_sent > 0).then(|| counts.own_failed_share().min(1.0)),
            quarantined: tenants.map(str::to_owned).collect(),
            is_solved: scenario.is_solved_by(&subjects),
            verdicts: subjects.into_iter().map(|one| VerdictReport::new(scenario, one)).collect(),
            seconds_to_verdict: to_verdict.as_ref().map(Duration::as_secs_f64),
            answers: counts.answers.iter().map(|&[_, during]| during as u32).collect(),
        }
    }
}

impl<'a> SimulationReport<'a> {
    /// There must be a run.
    pub(super) fn new(fault: &'a str, scenario: &Scenario, runs: Vec<RunReport>) -> Self {
        let mut shares: Vec<_> = runs.iter().map(|run| run.failed_share).collect();
        shares.sort_by(f64::total_cmp);
        let failed_share = shares[(shares.len() - 1) / 2].midpoint(shares[shares.len() / 2]);
        let slots = scenario.workers() as f64 * f64::from(scenario.slots);
        let utilization = scenario.rate * scenario.service.as_secs_f64() / slots;
        let mut report = Self { fault, utilization, failed_share, runs, advice: String::new() };
        let sentences = [Some(report.damage(scenario)), report.verdicts(scenario)];
        report.advice = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
        report
    }

    fn damage(&self, scenario: &Scenario) -> String {
        if self.runs.iter().all(|run| run.requests == 0) {
            return "No other tenant sent a request during the fault: raise --load.".to_owned();
        }
        let whose = if scenario.culprits().is_empty() { "all" } else { "other tenants'" };
        let failed = format!("{} of {whose} requests failed", percent(self.failed_share));
        match self.remedy(scenario) {
            _ if self.failed_share <= CONTAINED => format!("This layout holds: {failed}."),
            remedy => format!("{failed}. {remedy}"),
        }
    }

    fn remedy(&self, scenario: &Scenario) -> String {
        let footprint_slots =
            (scenario.layers * scenario.shard_size) as f64 * f64::from(scenario.slots);
        let harmonic: f64 = (1..=scenario.tenants).map(|rank| 1.0 / rank as f64).sum();
        let busiest = scenario.rate * scenario.service.as_secs_f64() / harmonic;
        if self.utilization > CROWDED {
            format!("The load alone needs {} of all slots: add workers.", percent(self.utilization))
        } else if scenario.layers == 1 && scenario.fault == Fault::LayerLost {
            "Nothing survives the loss of the only layer: add layers.".to_owned()
        } else if busiest > CROWDED * footprint_slots {
            let share = percent(busiest / footprint_slots);
            format!("The busiest tenant needs {share} of its footprint: raise its shard size.")
        } else if scenario.fault == Fault::Worker(Injection::Fail) {
            "A worker must fail several tenants before it loses its traffic, and each router \
             finds that out by itself."
                .to_owned()
        } else if scenario.workers() < SMALL_FLEET || scenario.shard_size * 2 > scenario.layer_size
        {
            "Tenants share too many of their workers: use more and smaller ones.".to_owned()
        } else {
            "A worker that is lost takes its POSTs with it, and others must carry its load: \
             more and smaller workers lose less."
                .to_owned()
        }
    }

    fn verdicts(&self, scenario: &Scenario) -> Option<String> {
        let runs_where = |test: fn(&RunReport) -> bool| {
            let count = self.runs.iter().filter(|run| test(run)).count();
            (count > 0).then(|| format!("{count} of {}", counted(self.runs.len(), "run")))
        };
        if let Some(runs) = runs_where(|run| run.verdicts.iter().any(|verdict| !verdict.guilty)) {
            return Some(format!(
                "Innocent requests were quarantined in {runs}: start with mode = \"observe\"."
            ));
        }

        let has_bad_tenant = !scenario.culprits().is_empty();
        let is_narrow =
            runs_where(|run| run.verdicts.iter().any(|one| one.subject.whole_tenant().is_some()))
                .is_none();
        scenario.has_culprit().then(|| match (runs_where(|run| !run.is_solved), has_bad_tenant) {
            (Some(runs), true) => format!("In {runs} a bad tenant had no verdict by the end."),
            (Some(runs), false) => {
                format!("In {runs} the harmful requests had no verdict by the end.")
            }
            (None, true) if is_narrow => {
                "Every bad tenant was quarantined, and nobody else. No verdict took a whole tenant."
                    .to_owned()
            }
            (None, true) => "Every bad tenant was quarantined, and nobody else.".to_owned(),
            (None, false) => "The harmful requests were quarantined, and no others.".to_owned(),
        })
    }
}
