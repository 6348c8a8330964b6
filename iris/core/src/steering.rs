//! Choosing among a tenant's workers. Every candidate comes from its footprint: there is no panic mode.

use std::sync::atomic::Ordering::Relaxed;

use crate::lease::Errand;
use crate::{Pool, Rng, Standing, Work, Worker};

/// A quiet tenant keeps to this many workers, so a request that kills slowly reaches few.
const MIN_WINDOW: usize = 2;

/// A worker with this many fewer in flight wins over the drawn one. That holds off a hog even
/// when capacity is unknown.
const SPILL_GAP: u32 = 8;

pub(crate) enum NoPlace {
    /// Waiting may help.
    Full,
    Dead,
}

/// One choice of a place in a tenant's footprint. Places are named by their position in it.
pub(crate) struct Choice<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) errand: &'a Errand,
}

impl Choice<'_> {
    /// A tenant's earlier requests go first, unless the queue cannot serve this one: it knows neither
    /// a suspect's overflow nor the last resort, and steady traffic would keep the line from ending.
    pub(crate) fn must_queue(&self) -> bool {
        let tenant = &self.errand.tenant;
        self.errand.work == Work::Request
            && tenant.queued() > 0
            && !(tenant.is_pinned.load(Relaxed) && tenant.standing() == Standing::Suspect)
            && self.places().any(|place| self.may_use(place))
    }

    /// Chooses a place and takes a slot there.
    pub(crate) fn reserve(&self, rng: &mut Rng) -> Result<usize, NoPlace> {
        loop {
            let place = self.choose(rng)?;
            // Otherwise another thread took its last slot.
            if self.pool.take_slot(self.errand, place) {
                return Ok(place);
            }
        }
    }

    /// For a request that is overdue where it is: only a worker in good shape is worth the move.
    pub(crate) fn reserve_better(&self, rng: &mut Rng) -> Option<usize> {
        let is_sound = |&place: &usize| !self.worker(place).condition.lock().feedback.is_slow();
        let open = self.places().filter(|&place| self.may_use(place) && self.has_room(place));
        let place =
            self.pick(open.filter(|&place| !self.is_anothers(place)).filter(is_sound), rng)?;
        self.pool.take_slot(self.errand, place).then_some(place)
    }

    /// Whether the request could be served there, if there were room.
    pub(crate) fn may_use(&self, place: usize) -> bool {
        let tenant = &self.errand.tenant;
        self.is_untried(place)
            && self.worker(place).is_responsive()
            && (!tenant.is_pinned.load(Relaxed) || tenant.places[place].pinned.load(Relaxed))
    }

    fn choose(&self, rng: &mut Rng) -> Result<usize, NoPlace> {
        let is_usable = |&place: &usize| self.may_use(place);
        let has_room = |&place: &usize| self.has_room(place);
        let is_safe = |&place: &usize| !self.is_anothers(place);
        let is_elsewhere = |&place: &usize| self.is_in_new_layer(place);
        // One draw for all: each worker is a candidate for its share of the choices.
        let draw = rng.f32();
        let is_best = |place: &usize| {
            is_usable(place)
                && has_room(place)
                && is_safe(place)
                && is_elsewhere(place)
                && draw < self.worker(*place).share()
        };
        let local = self.errand.tenant.local.iter().map(|&place| place as usize);
        let local = local.filter(|place| self.places().contains(place));
        let usable = self.places().filter(is_usable);
        let open = usable.clone().filter(has_room);
        let safe = open.clone().filter(is_safe);
        let chosen = (self.pick(local.filter(is_best), rng))
            .or_else(|| self.pick(self.places().filter(is_best), rng))
            .or_else(|| self.pick(safe.clone().filter(is_elsewhere), rng))
            .or_else(|| self.pick(safe, rng))
            .or_else(|| self.pick(open, rng));
        chosen.map_or_else(|| self.last_resort(usable.clone().next().is_some(), rng), Ok)
    }

    fn last_resort(&self, has_usable: bool, rng: &mut Rng) -> Result<usize, NoPlace> {
        let tenant = &self.errand.tenant;
        let is_live = |&place: &usize| self.is_untried(place) && self.worker(place).in_service();
        let live = self.places().filter(is_live);
        if live.clone().next().is_none() && tenant.standing() != Standing::Quarantined {
            let terminating = (tenant.max_size..tenant.places.len()).filter(is_live);
            return self
                .pick(terminating.filter(|&place| self.has_room(place)), rng)
                .ok_or(NoPlace::Dead);
        }
        let open = live.clone().filter(|&place| self.has_room(place));
        let chosen = match (tenant.is_pinned.load(Relaxed), tenant.standing(), has_usable) {
            (true, Standing::Quarantined, false) => return Err(NoPlace::Dead),
            // A suspect may be innocent, and need more than its pins hold.
            (true, Standing::Suspect, true) => {
                self.pick(open.filter(|&place| !self.worker(place).is_stalled()), rng)
            }
            // A stall is only a guess, and no tenant may put a live worker out of use.
            (false, _, false) => self.pick(open, rng),
            _ => None,
        };
        chosen.ok_or(if live.clone().next().is_some() { NoPlace::Full } else { NoPlace::Dead })
    }

    /// The less loaded of two from the front of `eligible`. The front widens with the tenant's load.
    fn pick(&self, eligible: impl Iterator<Item = usize> + Clone, rng: &mut Rng) -> Option<usize> {
        let load = |place: &usize| self.worker(*place).load();
        let window =
            eligible.clone().take(MIN_WINDOW + self.errand.tenant.in_flight() as usize / 2);
        // Testing a place is most of the work, and nearly every window fits in here.
        let (mut front, mut size) = ([0; 8], 0);
        for place in window.clone() {
            if let Some(noted) = front.get_mut(size) {
                *noted = place;
            }
            size += 1;
        }
        if size < 2 {
            return (size == 1).then_some(front[0]);
        }
        let first = rng.usize(..size);
        let second = first + rng.usize(1..size);
        let second = second.checked_sub(size).unwrap_or(second);
        // Other threads may have shortened the window meanwhile.
        let nth = |n| front.get(n).copied().or_else(|| window.clone().nth(n)).unwrap_or(front[0]);
        let (first, second) = (nth(first), nth(second));
        let drawn = std::cmp::min_by_key(first, second, load);

        let Some(worth_a_move) = load(&drawn).checked_sub(SPILL_GAP) else { return Some(drawn) };
        eligible.min_by_key(load).filter(|least| load(least) <= worth_a_move).or(Some(drawn))
    }

    fn places(&self) -> std::ops::Range<usize> {
        0..self.errand.tenant.active_places().len()
    }

    fn worker(&self, place: usize) -> &Worker {
        &self.pool.workers()[self.errand.tenant.places[place].worker()]
    }

    fn has_room(&self, place: usize) -> bool {
        self.errand.work == Work::Stream || self.pool.has_share(&self.errand.tenant.places[place])
    }

    fn is_untried(&self, place: usize) -> bool {
        self.errand.tried.places().all(|tried| tried != place)
    }

    fn is_in_new_layer(&self, place: usize) -> bool {
        self.errand
            .tried
            .places()
            .all(|tried| self.worker(tried).layer_hash != self.worker(place).layer_hash)
    }

    /// Whether some other suspect or quarantined tenant is kept to this worker.
    fn is_anothers(&self, place: usize) -> bool {
        let own = self.errand.tenant.places[place].repels.load(Relaxed);
        self.worker(place).pins.load(Relaxed) > u32::from(own)
    }
}
