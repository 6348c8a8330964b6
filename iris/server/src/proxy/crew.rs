//! Tasks that take one short job after another. Starting a task, with its kilobytes of state and its
//! timer, would be a tenth of the cost of an HTTP/2 request.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// Per thread. A task that finds this many waiting ends.
const MAX_IDLE: usize = 128;

pub(super) struct Crew<Job> {
    idle: RefCell<Vec<(Waker, Rc<Tray<Job>>)>>,
}

/// Where one task is handed its next job.
pub(super) type Tray<Job> = Cell<Option<Job>>;

impl<Job> Default for Crew<Job> {
    fn default() -> Self {
        Self { idle: RefCell::default() }
    }
}

impl<Job> Crew<Job> {
    /// Hands the job to the task that finished last. If none waits, `hire` must start one on the tray.
    pub(super) fn assign(&self, job: Job, hire: impl FnOnce(Rc<Tray<Job>>)) {
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some((task, tray)) => {
                tray.set(Some(job));
                task.wake();
            }
            None => hire(Rc::new(Some(job).into())),
        }
    }

    /// A task's next job, or `None` if it is to end.
    pub(super) fn next(&self, tray: &Rc<Tray<Job>>) -> impl Future<Output = Option<Job>> {
        let mut is_listed = false;
        poll_fn(move |cx| {
            if let Some(job) = tray.take() {
                return Poll::Ready(Some(job));
            }
            if !std::mem::replace(&mut is_listed, true) {
                let mut idle = self.idle.borrow_mut();
                if idle.len() == MAX_IDLE {
                    return Poll::Ready(None);
                }
                idle.push((cx.waker().clone(), tray.clone()));
            }
            Poll::Pending
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;
    use tokio::task::{id, spawn_local};

    use super::*;

    #[test]
    fn a_task_is_used_again_unless_it_panicked_or_enough_others_wait() {
        tokio::runtime::LocalRuntime::new().unwrap().block_on(async {
            let (crew, (done, mut finished)) =
                (Rc::<Crew<bool>>::default(), mpsc::unbounded_channel());
            let assign = |is_sound| {
                let (team, done) = (crew.clone(), done.clone());
                let work = async move |tray| {
                    while let Some(is_sound) = team.next(&tray).await {
                        done.send(id()).unwrap();
                        assert!(is_sound, "a bug that this job sets off");
                    }
                };
                crew.assign(is_sound, |tray| drop(spawn_local(async move { work(tray).await })));
            };
            let mut tasks = Vec::new();
            for is_sound in [true, false, true] {
                assign(is_sound);
                tasks.push(finished.recv().await.unwrap());
            }
            assert!(tasks[0] == tasks[1] && tasks[1] != tasks[2]);

            (0..2 * MAX_IDLE).for_each(|_| assign(true));
            for _ in 0..2 * MAX_IDLE {
                finished.recv().await.unwrap();
            }
            assert_eq!(crew.idle.borrow().len(), MAX_IDLE);
        });
    }
}
