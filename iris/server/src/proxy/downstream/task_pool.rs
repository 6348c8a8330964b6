//! Tasks that take one short job after another. Starting a task, with its kilobytes of state and its
//! timer, would be a tenth of the cost of an HTTP/2 request.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

/// Per thread. A task that finds this many waiting ends.
const MAX_IDLE: usize = 128;

pub struct TaskPool<Job> {
    idle: RefCell<Vec<(Waker, Rc<Mailbox<Job>>)>>,
}

/// Where one task is handed its next job.
pub type Mailbox<Job> = Cell<Option<Job>>;

impl<Job> Default for TaskPool<Job> {
    fn default() -> Self {
        Self { idle: RefCell::default() }
    }
}

impl<Job> TaskPool<Job> {
    /// Hands the job to the task that finished last. If none waits, `spawn` must start one with this mailbox.
    pub fn assign(&self, job: Job, spawn: impl FnOnce(Rc<Mailbox<Job>>)) {
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some((task, mailbox)) => {
                mailbox.set(Some(job));
                task.wake();
            }
            None => spawn(Rc::new(Some(job).into())),
        }
    }

    /// A task's next job, or `None` if it is to end.
    pub fn next(&self, mailbox: &Rc<Mailbox<Job>>) -> impl Future<Output = Option<Job>> {
        let mut is_listed = false;
        poll_fn(move |cx| {
            if let Some(job) = mailbox.take() {
                return Poll::Ready(Some(job));
            }
            if !std::mem::replace(&mut is_listed, true) {
                let mut idle = self.idle.borrow_mut();
                if idle.len() == MAX_IDLE {
                    return Poll::Ready(None);
                }
                idle.push((cx.waker().clone(), mailbox.clone()));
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
            let pool = Rc::<TaskPool<bool>>::default();
            let (done, mut finished) = mpsc::unbounded_channel();
            let assign = |is_sound| {
                let tasks = pool.clone();
                let done = done.clone();
                let work = async move |mailbox| {
                    while let Some(is_sound) = tasks.next(&mailbox).await {
                        done.send(id()).unwrap();
                        assert!(is_sound, "a bug that this job sets off");
                    }
                };
                pool.assign(is_sound, |mailbox| {
                    drop(spawn_local(async move { work(mailbox).await }))
                });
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
            assert_eq!(pool.idle.borrow().len(), MAX_IDLE);
        });
    }
}
