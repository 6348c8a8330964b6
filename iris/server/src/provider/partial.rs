//! Name servers that give only a few of a name's records in each answer, as Consul and Route 53 do.
//!
//! Taken one by one, such answers would walk every tenant over the whole fleet.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;

use iris_config::provider::MAX_WORKERS;

/// A worker's address, by its id.
pub(super) type WorkerAddresses = HashMap<String, SocketAddr>;

/// Answers are partial once this many different ones of one size have each brought a worker back. A
/// rolling deploy brings none back, and a switch between two fleets has only two answers.
const MIN_RETURNS: usize = 3;

/// A worker is kept for this many times as many answers as it takes to list all. Chance then drops
/// one that is still there about once in 8,000 such spans.
const KEPT_ROUNDS: usize = 9;

/// Answers for which a worker is remembered while they seem to be whole.
const REMEMBERED: usize = 32;

#[derive(Default)]
pub(super) struct Answers {
    latest: WorkerAddresses,
    count: usize,
    /// With the number of the answer that last had it.
    seen: HashMap<String, (SocketAddr, usize)>,
    returns: BTreeSet<BTreeSet<String>>,
}

impl Answers {
    /// `is_fresh` if it cannot have come from a cache. Returns whether it may be one of several.
    pub(super) fn add(&mut self, answer: WorkerAddresses, is_fresh: bool) -> bool {
        let is_same_size = answer.len() == self.latest.len();
        let is_swap = is_same_size && answer.keys().any(|id| !self.latest.contains_key(id));
        // A server that cuts its answers cuts them all to one size.
        if !is_same_size || self.seen.len() + answer.len() > MAX_WORKERS {
            *self = Self::default();
        }

        let is_back = |id: &String| self.seen.contains_key(id) && !self.latest.contains_key(id);
        if !self.are_partial() && answer.keys().any(is_back) {
            self.returns.insert(answer.keys().cloned().collect());
        }
        self.count += usize::from(is_swap || is_fresh);
        self.seen.extend(answer.iter().map(|(id, &address)| (id.clone(), (address, self.count))));
        self.latest = answer;
        self.forget_old();
        is_swap
    }

    pub(super) fn workers(&self) -> WorkerAddresses {
        match self.are_partial() {
            true => self.seen.iter().map(|(id, &(address, _))| (id.clone(), address)).collect(),
            false => self.latest.clone(),
        }
    }

    fn are_partial(&self) -> bool {
        self.returns.len() >= MIN_RETURNS
    }

    fn forget_old(&mut self) {
        let kept = match self.are_partial() {
            true => KEPT_ROUNDS * self.seen.len().div_ceil(self.latest.len().max(1)),
            false => REMEMBERED,
        };
        self.seen.retain(|_, &mut (_, last)| self.count - last <= kept);
        if self.seen.len() == self.latest.len() {
            self.returns.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(ports: impl IntoIterator<Item = u16>) -> WorkerAddresses {
        ports.into_iter().map(|port| (port.to_string(), ([127, 0, 0, 1], port).into())).collect()
    }

    fn sample(rng: &mut fastrand::Rng, fleet: u16) -> WorkerAddresses {
        answer(rng.choose_multiple(0..fleet, 3))
    }

    #[test]
    fn workers_are_kept_across_partial_answers_until_they_are_long_absent() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut answers = Answers::default();
        for round in 0..300 {
            answers.add(sample(rng, 12), true);
            assert!(round < 40 || answers.workers() == answer(0..12), "{round}");
        }
        (0..40).for_each(|_| _ = answers.add(sample(rng, 11), true));
        assert_eq!(answers.workers(), answer(0..11));

        let cached = sample(rng, 11);
        (0..1000).for_each(|_| _ = answers.add(cached.clone(), false));
        assert_eq!(answers.workers(), answer(0..11));
        answers.add(answer(0..2), true);
        assert_eq!(answers.workers(), answer(0..2));
    }

    #[test]
    fn whole_answers_count_at_once() {
        let rolling = (0..20).map(|first| answer(first..first + 4));
        let switching = (0..20).map(|turn| answer(if turn % 2 == 0 { 100..104 } else { 200..204 }));
        let mut answers = Answers::default();
        for whole in rolling.chain(switching) {
            answers.add(whole.clone(), true);
            assert_eq!(answers.workers(), whole);
        }
    }
}
