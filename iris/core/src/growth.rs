//! More workers for a tenant that has outgrown its footprint, and fewer once it no longer needs them.
//!
//! Growth is how a poison tenant or a hog would reach the whole fleet. So it is capped, and only for
//! a tenant whose requests succeed, whose demand the cap could meet, in a calm pool with room.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::{Event, Pool, PoolTenant, TenantState, Time};

const REVIEW: Duration = Duration::from_secs(1);

/// Reviews in a row that must agree.
const TO_GROW: u32 = 3;
const TO_SHRINK: u32 = 15;

const MIN_SHED: f32 = 0.01;
const MAX_FAILED: f32 = 0.01;
const MAX_POOL_BUSY: f32 = 0.75;
const CALM: Duration = Duration::from_secs(30);

/// A rank is given back while the rest would be no busier than this.
const SHRUNK_BUSY: f32 = 0.5;

const MAX_WATCHED: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct GrowthPolicy {
    /// A shard grows to at most this many times its size. 1 turns growth off.
    pub factor: usize,
}

impl Default for GrowthPolicy {
    fn default() -> Self {
        Self { factor: 2 }
    }
}

impl GrowthPolicy {
    pub(crate) fn max_shard_size(self, shard_size: usize) -> usize {
        shard_size.saturating_mul(self.factor)
    }
}

/// A tenant's requests since its last review.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    pub(crate) offered: u64,
    shed: u64,
    answered: u64,
    failed: u64,
    is_watched: bool,
}

impl Demand {
    pub(crate) fn count_answer(&mut self, is_good: bool) {
        self.answered += 1;
        self.failed += u64::from(!is_good);
    }
}

/// The tenants that have been short of slots lately, or have grown.
#[derive(Default)]
pub(crate) struct Growth {
    watched: Vec<WatchedTenant>,
}

struct WatchedTenant {
    tenant: Arc<PoolTenant>,
    reviewed: Time,
    reviews_short: u32,
    reviews_idle: u32,
}

impl Pool {
    pub(crate) fn note_shed(&self, tenant: &Arc<PoolTenant>) {
        let is_watched = {
            let demand = &mut tenant.stats.lock().demand;
            demand.shed += 1;
            demand.is_watched
        };
        if is_watched || tenant.max_size == tenant.base_size {
            return;
        }

        let watched = &mut self.growth.lock().watched;
        let demand = &mut tenant.stats.lock().demand;
        if !demand.is_watched && watched.len() < MAX_WATCHED {
            *demand = Demand { is_watched: true, ..Demand::default() };
            watched.push(WatchedTenant {
                tenant: tenant.clone(),
                reviewed: self.clock.get(),
                reviews_short: 0,
                reviews_idle: 0,
            });
        }
    }

    pub(crate) fn review_growth(
        &self,
        now: Time,
        last_harm: Option<Time>,
        events: &mut Vec<Event>,
    ) {
        let is_calm = last_harm.is_none_or(|harm| now.since(harm) >= CALM);
        self.growth.lock().watched.retain_mut(|watched| {
            now.since(watched.reviewed) < REVIEW || self.review(watched, now, is_calm, events)
        });
    }

    /// Returns whether to go on watching.
    fn review(
        &self,
        watched: &mut WatchedTenant,
        now: Time,
        is_calm: bool,
        events: &mut Vec<Event>,
    ) -> bool {
        watched.tenant = watched.tenant.latest();
        let tenant = &watched.tenant;
        let span = now.since(std::mem::replace(&mut watched.reviewed, now));

        let (demand, latency) = {
            let stats = &mut *tenant.stats.lock();
            let fresh = Demand { is_watched: true, ..Demand::default() };
            (std::mem::replace(&mut stats.demand, fresh), stats.latency.mean)
        };

        // By Little's law.
        let slots_needed = demand.offered as f32 / span.as_secs_f32() * latency;
        let slots_in = |size: usize| {
            let workers = tenant.members[..size].iter().map(|member| member.worker());
            self.slots(workers).map_or(f32::INFINITY, |slots| slots as f32)
        };
        let size = tenant.footprint().len();
        let rank = self.layers().len();
        let smaller = size.saturating_sub(rank).max(tenant.base_size);

        // A flood that has just stopped still sheds from its queue, but asks for less than it gets.
        let is_short = demand.shed as f32 > MIN_SHED * demand.offered as f32
            && demand.offered > demand.answered;
        let is_sound =
            demand.answered > 0 && demand.failed as f32 <= MAX_FAILED * demand.answered as f32;
        let is_eligible = is_sound && tenant.state() == TenantState::Normal;
        let could_fit = slots_needed <= slots_in(tenant.max_size);
        let wants = is_short && is_eligible && could_fit && is_calm && self.has_room();
        let idles = demand.shed == 0 && slots_needed <= SHRUNK_BUSY * slots_in(smaller);

        watched.reviews_short = if wants { watched.reviews_short + 1 } else { 0 };
        watched.reviews_idle = if idles { watched.reviews_idle + 1 } else { 0 };

        let to = match tenant.state() {
            TenantState::Quarantined => tenant.base_size,
            // Its pins may lie in the rank that it would give back.
            TenantState::Suspect if tenant.is_pinned.load(Relaxed) => size,
            _ if watched.reviews_short >= TO_GROW => (size + rank).min(tenant.max_size),
            _ if watched.reviews_idle >= TO_SHRINK => smaller,
            _ => size,
        };

        if to != size {
            debug_assert!((tenant.base_size..=tenant.max_size).contains(&to));
            tenant.size.store(to, Relaxed);
            watched.reviews_short = 0;
            watched.reviews_idle = 0;
            events.push(Event::Resized { tenant: tenant.name().clone(), from: size, to });
        }

        let keep = demand.shed > 0 || to > tenant.base_size;
        tenant.stats.lock().demand.is_watched = keep;
        keep
    }

    fn has_room(&self) -> bool {
        let taken: u64 = self.workers().iter().map(|worker| u64::from(worker.requests())).sum();
        let slots = self.slots(0..self.workers().len());
        slots.is_none_or(|slots| (taken as f32) < MAX_POOL_BUSY * slots as f32)
    }
}
