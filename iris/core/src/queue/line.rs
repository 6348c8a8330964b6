//! One tenant's waiting requests, by pattern.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;

use crate::cost::Cost;
use crate::{PoolTenant, Time};

const MAX_LINE: usize = 512;

/// A full line still takes this many of each pattern, so that it is the flooded one that is refused.
const MIN_CLASS: usize = 32;

/// Further patterns wait together.
const MAX_CLASSES: usize = 16;

/// After a request was lost from a class, its newest goes first for this long. The oldest are the
/// likeliest to lose their clients before they are answered.
const OVERLOAD_MEMORY: Duration = Duration::from_secs(1);

/// What a line was given fades by a factor of e in this time.
const SERVICE_MEMORY: Duration = Duration::from_secs(10);

pub(crate) struct Line {
    pub(crate) tenant: Arc<PoolTenant>,
    /// None is empty.
    pub(super) classes: SmallVec<[Class; 1]>,
    /// The slot-seconds that it was given lately, for its weight.
    pub(super) served: f32,
}

/// The requests of one pattern.
pub(super) struct Class {
    id: (u64, bool),
    /// Oldest first.
    keys: VecDeque<usize>,
    since: Time,
    last_loss: Option<Time>,
    /// The slot-seconds that it was given, beyond those of the class that has had least.
    pub(super) served: f32,
}

impl Line {
    pub(crate) fn new(tenant: Arc<PoolTenant>, now: Time) -> Self {
        let (served, ended) = tenant.stats.lock().last_line;
        let mut line = Self { tenant, classes: SmallVec::new(), served };
        line.fade(now.since(ended));
        line
    }

    /// The tenant's next line goes on from here. Otherwise, those that ask one at a time would always win.
    pub(super) fn end(self, now: Time) {
        self.tenant.stats.lock().last_line = (self.served, now);
    }

    pub(super) fn fade(&mut self, elapsed: Duration) {
        self.served *= (-elapsed.div_duration_f32(SERVICE_MEMORY)).exp();
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = usize> {
        self.classes.iter().flat_map(|class| class.keys.iter().copied())
    }

    pub(crate) fn len(&self) -> usize {
        self.classes.iter().map(|class| class.keys.len()).sum()
    }

    /// Whether no pattern is the cause of the wait. The order of arrival then keeps the longest wait short.
    pub(super) fn is_balanced(&self, now: Time) -> bool {
        let half = self.len() / 2;
        let stands_out = |class: &Class| {
            class.is_costly() || class.is_overloaded(now) || class.keys.len() > half
        };
        !self.classes.iter().any(stands_out)
    }

    /// Returns for how long requests like this one have been waiting, or `None` if there is no room.
    pub(super) fn push(&mut self, key: usize, cost: Cost, now: Time) -> Option<Duration> {
        let find = |id| self.classes.iter().position(|class| class.id == id);
        let own = (cost.class, cost.is_costly);
        let id = if find(own).is_some() || self.classes.len() < MAX_CLASSES {
            own
        } else {
            (0, cost.is_costly)
        };
        let position = find(id).unwrap_or(self.classes.len());
        if position == self.classes.len() {
            self.classes.push(Class {
                id,
                keys: VecDeque::new(),
                since: now,
                last_loss: None,
                served: 0.0,
            });
        }

        let is_full = self.len() >= MAX_LINE;
        let class = &mut self.classes[position];
        if is_full && class.keys.len() >= MIN_CLASS {
            class.last_loss = Some(now);
            return None;
        }
        class.keys.push_back(key);
        self.tenant.queued.fetch_add(1, Relaxed);
        self.tenant.queued_cheap.fetch_add(u32::from(!cost.is_costly), Relaxed);
        Some(now.since(class.since))
    }

    /// For a request that has got its slot.
    pub(super) fn serve(&mut self, class: usize, index: usize, seconds: f32) {
        self.served += seconds / self.tenant.policy.weight as f32;
        self.classes[class].served += seconds;
        self.remove(class, index);

        let least = self.classes.iter().map(|class| class.served).fold(f32::INFINITY, f32::min);
        self.classes.iter_mut().for_each(|class| class.served -= least);
    }

    /// For a request that has waited too long, or whose client has gone.
    pub(super) fn lose(&mut self, key: usize, now: Time) {
        let find = |(position, class): (usize, &Class)| {
            Some((position, class.keys.iter().position(|&other| other == key)?))
        };
        if let Some((class, index)) = self.classes.iter().enumerate().find_map(find) {
            self.classes[class].last_loss = Some(now);
            self.remove(class, index);
        }
    }

    fn remove(&mut self, position: usize, index: usize) {
        let class = &mut self.classes[position];
        class.keys.remove(index);
        self.tenant.queued.fetch_sub(1, Relaxed);
        self.tenant.queued_cheap.fetch_sub(u32::from(!class.is_costly()), Relaxed);
        if class.keys.is_empty() {
            self.classes.remove(position);
        }
    }
}

impl Class {
    pub(super) fn is_costly(&self) -> bool {
        self.id.1
    }

    fn is_overloaded(&self, now: Time) -> bool {
        self.last_loss.is_some_and(|loss| now.since(loss) < OVERLOAD_MEMORY)
    }

    /// The index and key of each request, in the order in which they are served.
    pub(super) fn in_turn(&self, now: Time) -> impl Iterator<Item = (usize, usize)> {
        let is_overloaded = self.is_overloaded(now);
        let count = self.keys.len();
        let indices =
            (0..count).map(move |turn| if is_overloaded { count - 1 - turn } else { turn });
        indices.map(|index| (index, self.keys[index]))
    }
}
