//! The requests of a scenario: who sends them, from where, and to which page.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::{Fault, Scenario, Sender};
use crate::{Client, Pattern, RequestLabel, Rng, Time};

/// What tenants' users ask for, with an id in place of `*`.
const PAGES: [&str; 6] =
    ["/items/*", "/orders/*", "/reports/*", "/reports/*/view", "/users/*/feed", "/search"];

/// The page that only a fault's requests ask for.
pub(super) const FAULTY_PAGE: &str = "/reports/*/export";

/// Each tenant's users are behind a few of the addresses, which tenants share.
const CLIENTS: usize = 50;
const CLIENTS_PER_TENANT: usize = 3;
pub(super) const STRANGER: Ipv4Addr = Ipv4Addr::new(127, 0, 9, 9);

/// What a request does to its worker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Ordinary,
    /// Takes this long.
    Slow(Duration),
    /// Is answered with 500.
    Error,
    Crash,
    /// The worker answers, and dies this much later.
    CrashLater(Duration),
    /// The worker answers nothing until this long after the last such request.
    Hang(Duration),
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Time,
    pub tenant: usize,
    /// On loopback, so that a drill can send from it.
    pub client: Ipv4Addr,
    page: &'static str,
    pub is_post: bool,
    pub effect: Effect,
    /// It is part of the fault, not of the tenant's usual traffic.
    pub is_extra: bool,
}

pub(super) fn exponential(mean: f64, rng: &mut Rng) -> Duration {
    Duration::try_from_secs_f64(-mean * (1.0 - rng.f64()).ln()).unwrap_or(Duration::MAX)
}

impl Arrival {
    pub fn method(&self) -> &'static str {
        if self.is_post { "POST" } else { "GET" }
    }

    /// The path, and the query that makes the sample workers behave as the effect says.
    pub fn target(&self, id: usize) -> String {
        let path = self.page.replace('*', &id.to_string());
        let effect = match self.effect {
            Effect::Ordinary => String::new(),
            Effect::Slow(span) => format!("&sleep={}ms", span.as_millis()),
            Effect::Error => "&status=500".to_owned(),
            Effect::Crash => "&crash".to_owned(),
            Effect::CrashLater(span) => format!("&crash={}ms", span.as_millis()),
            Effect::Hang(span) => format!("&hang={}ms", span.as_millis()),
        };
        format!("{path}?id={id}{effect}")
    }

    /// A router that relays connections sees no page.
    pub(super) fn label(&self, is_relayed: bool) -> RequestLabel {
        let pattern =
            if is_relayed { Pattern::EMPTY } else { Pattern::new(self.method(), self.page) };
        RequestLabel::new(pattern, Some(Client::from(IpAddr::V4(self.client))), b"")
    }
}

impl Scenario {
    /// Every request, in order of time. Arrivals are Poisson and do not wait for answers.
    pub fn arrivals(&self) -> impl Iterator<Item = Arrival> + use<> {
        let harmonic = (1..=self.tenants).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        let cumulative: Vec<f64> = harmonic.collect();
        let culprits = self.culprits();
        let (extra_rate, extra_effect, sender) = match self.fault {
            Fault::Requests { from, rate, effect } => {
                (rate * culprits.len().max(1) as f64, effect, Some(from))
            }
            _ => (0.0, Effect::Ordinary, None),
        };
        let uses_own_page = extra_effect != Effect::Ordinary
            && !matches!(sender, Some(Sender::Stranger | Sender::TenantOnAnyPage));

        let this = self.clone();
        let mut rng = self.rng(2);
        let mut label_rng = self.rng(5);
        let mut at = Time::ZERO;
        let all = std::iter::repeat_with(move || {
            at = at + exponential(1.0 / (this.rate + extra_rate), &mut rng);
            let is_extra = rng.f64() * (this.rate + extra_rate) >= this.rate;
            let is_faulty = this.fault_span().contains(&at);
            let (tenant, effect) = if is_extra {
                let tenant = rng.choice(&culprits).copied();
                (tenant.unwrap_or_else(|| rng.usize(..this.tenants)), extra_effect)
            } else {
                let point = rng.f64() * cumulative[cumulative.len() - 1];
                let kills = matches!(this.fault, Fault::BadDeploy { chance, .. } if is_faulty && rng.f64() < chance);
                let tenant = cumulative.partition_point(|&sum| sum < point);
                (tenant, if kills { Effect::Crash } else { Effect::Ordinary })
            };

            let is_post = rng.f64() < this.post_share;
            let own_client = (tenant * 7 + label_rng.usize(..CLIENTS_PER_TENANT)) % CLIENTS;
            let client = match sender {
                Some(Sender::Stranger) if is_extra => STRANGER,
                _ => Ipv4Addr::new(127, 0, 1, 1 + own_client as u8),
            };
            // An endpoint has one method.
            let (page, is_post) = match is_extra && uses_own_page {
                true => (FAULTY_PAGE, false),
                false => (PAGES[label_rng.usize(..PAGES.len())], is_post),
            };
            (Arrival { at, tenant, client, page, is_post, effect, is_extra }, is_faulty)
        });

        let end = self.end();
        all.take_while(move |(arrival, _)| arrival.at < end)
            .filter_map(|(arrival, is_faulty)| (is_faulty || !arrival.is_extra).then_some(arrival))
    }
}
