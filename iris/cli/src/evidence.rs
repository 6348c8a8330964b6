//! The evidence against a tenant, pattern or client, in plain words.

use iris_server::store::verdicts::{Evidence, Exhibit};
use iris_server::telemetry::Harm;

use super::output::{counted, table};

pub(super) fn describe_harm(harm: Harm) -> &'static str {
    match harm {
        Harm::Crash => "crashed",
        Harm::Hang => "hung",
    }
}

pub(super) fn describe_evidence(evidence: &Evidence) -> String {
    if evidence.present_at.is_empty() {
        return "This router has no evidence against it.".to_owned();
    }
    let row = |exhibit: &Exhibit| {
        let trial = if exhibit.trial { ", after the tenant was moved there as a test" } else { "" };
        let what = format!(
            "{} with {} of its {}{trial}{}",
            describe_harm(exhibit.harm),
            exhibit.requests,
            counted(exhibit.all_requests as usize, "recent request"),
            describe_request(exhibit)
        );
        [
            format!("  {}", exhibit.time),
            exhibit.worker.layer.clone(),
            exhibit.worker.id.clone(),
            what,
        ]
    };
    format!(
        "It was present when {} came to harm, and absent from {} meanwhile:\n{}\
         Its score is {:.1}, and a verdict needs {:.1}. Each point makes chance 2.7 times less likely.",
        counted(evidence.present_at.len(), "worker"),
        counted(evidence.absences, "other"),
        table(evidence.present_at.iter().map(row)),
        evidence.score,
        evidence.needed
    )
}

fn describe_request(exhibit: &Exhibit) -> String {
    let parts = [
        ("", &exhibit.pattern),
        ("of ", &exhibit.tenant),
        ("from ", &exhibit.client),
        ("with id ", &exhibit.request_id),
    ];
    let known =
        parts.into_iter().filter_map(|(word, part)| Some(format!(" {word}{}", part.as_ref()?)));
    Some(known.collect::<String>())
        .filter(|text| !text.is_empty())
        .map_or_else(String::new, |text| format!(":{text}"))
}
