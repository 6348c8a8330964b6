//! The retry-storm throttle, for one tenant in one pool.
//!
//! It refuses a request only if both its client and its pattern mostly fail. So neither a stranger
//! nor one broken endpoint can get the rest of a tenant's traffic throttled.

use std::time::Duration;

use arrayvec::ArrayVec;

use crate::{Client, Time};

/// The throttle always lets this share through, so that a recovery is noticed.
const MAX_THROTTLED: f32 = 0.9;

/// Below this count, which about 20 requests a second reach, a tenant sees its own errors.
const MIN_STORM: f32 = 30.0;
const HALF_LIFE: Duration = Duration::from_secs(1);

/// From this many errors on, it keeps track of where they come from.
const MIN_TRACKED_ERRORS: f32 = 4.0;

/// Clients, and patterns, that are counted by themselves.
const TRACKED: usize = 8;

/// A request's client, and the hash of its pattern.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    pub(crate) client: Option<Client>,
    pub(crate) pattern: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Throttle {
    all: Counts,
    halved_at: Time,
    sources: Option<Box<Sources>>,
}

/// Responses and throttled requests, and the responses that were good.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    counted: f32,
    good: f32,
}

#[derive(Clone, Debug)]
struct Sources {
    clients: HeavyHitters<Option<Client>>,
    patterns: HeavyHitters<u64>,
}

/// The keys with the most errors, and all others together.
#[derive(Clone, Debug)]
struct HeavyHitters<K> {
    tracked: ArrayVec<(K, Counts), TRACKED>,
    rest: Counts,
}

impl Throttle {
    #[inline]
    pub(crate) fn count(&mut self, source: Source, is_good: bool) {
        if self.sources.is_none() && self.all.errors() >= MIN_TRACKED_ERRORS {
            self.start_tracking();
        }
        self.all.count(is_good);
        if let Some(sources) = &mut self.sources {
            sources.clients.count(source.client, is_good);
            sources.patterns.count(source.pattern, is_good);
        }
    }

    /// The chance with which to refuse a request.
    #[inline]
    pub(crate) fn share(&mut self, source: Source, now: Time) -> f32 {
        let half_lives = now.since(self.halved_at).as_secs() / HALF_LIFE.as_secs();
        if half_lives > 0 {
            self.fade(0.5f32.powi(half_lives.min(32) as i32));
            self.halved_at = now;
        }

        match &self.sources {
            Some(sources) if self.all.counted >= MIN_STORM && self.all.share() > 0.0 => {
                let by_client = sources.clients.of(source.client).share();
                by_client.min(sources.patterns.of(source.pattern).share())
            }
            _ => 0.0,
        }
    }

    /// The errors so far have no known source, so they count against none.
    #[cold]
    fn start_tracking(&mut self) {
        let rest = Counts { counted: self.all.good, good: self.all.good };
        self.sources = Some(Box::new(Sources {
            clients: HeavyHitters { tracked: ArrayVec::new(), rest },
            patterns: HeavyHitters { tracked: ArrayVec::new(), rest },
        }));
    }

    fn fade(&mut self, left: f32) {
        self.all.fade(left);
        self.sources.take_if(|_| self.all.errors() < 1.0);
        if let Some(sources) = &mut self.sources {
            sources.clients.fade(left);
            sources.patterns.fade(left);
        }
    }
}

impl Counts {
    fn count(&mut self, is_good: bool) {
        self.counted += 1.0;
        self.good += f32::from(u8::from(is_good));
    }

    fn errors(self) -> f32 {
        self.counted - self.good
    }

    fn fade(&mut self, left: f32) {
        self.counted *= left;
        self.good *= left;
    }

    /// Lets through about twice what succeeds, so clients that retry errors add no load.
    fn share(self) -> f32 {
        let excess = self.counted - 2.0 * self.good - 2.0;
        (excess / (self.counted + 1.0)).clamp(0.0, MAX_THROTTLED)
    }
}

impl<K: Copy + PartialEq> HeavyHitters<K> {
    fn of(&self, key: K) -> Counts {
        self.tracked.iter().find(|(own, _)| *own == key).map_or(self.rest, |&(_, counts)| counts)
    }

    fn count(&mut self, key: K, is_good: bool) {
        match self.tracked.iter_mut().find(|(own, _)| *own == key) {
            Some((_, counts)) => counts.count(is_good),
            None if is_good => self.rest.count(true),
            None => {
                self.make_room();
                self.tracked.push((key, Counts { counted: 1.0, good: 0.0 }));
            }
        }
    }

    fn make_room(&mut self) {
        if self.tracked.is_full() {
            self.tracked.sort_by(|(_, a), (_, b)| b.errors().total_cmp(&a.errors()));
            if let Some((_, least)) = self.tracked.pop() {
                self.rest.counted += least.counted;
                self.rest.good += least.good;
            }
        }
    }

    fn fade(&mut self, left: f32) {
        self.tracked.iter_mut().for_each(|(_, counts)| counts.fade(left));
        self.rest.fade(left);
    }
}
