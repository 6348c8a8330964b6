//! Deadlines for waiting futures, so that they need no runtime's timer.

use std::task::Waker;

use iris_core::Time;
use parking_lot::Mutex;
use slab::Slab;

#[derive(Default)]
pub(super) struct Alarms(Mutex<Slab<(Time, Option<Waker>)>>);

/// Dropping it cancels it.
pub(super) struct Alarm<'a> {
    alarms: &'a Alarms,
    key: usize,
}

impl Alarms {
    pub(super) fn set(&self, at: Time) -> Alarm<'_> {
        Alarm { alarms: self, key: self.0.lock().insert((at, None)) }
    }

    pub(super) fn wake_due(&self, now: Time) {
        let due: Vec<_> = (self.0.lock().iter_mut())
            .filter_map(|(_, (at, waker))| waker.take_if(|_| *at <= now))
            .collect();
        due.into_iter().for_each(Waker::wake);
    }
}

impl Alarm<'_> {
    /// If it is not, `waker` is woken when it is.
    pub(super) fn is_due(&self, now: Time, waker: &Waker) -> bool {
        let (at, sleeper) = &mut self.alarms.0.lock()[self.key];
        *sleeper = Some(waker.clone());
        *at <= now
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.alarms.0.lock().remove(self.key);
    }
}
