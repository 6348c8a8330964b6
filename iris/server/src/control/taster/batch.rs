//! Having the taster try a set of changes, and going on past those that kill it.

use std::collections::VecDeque;

use iris_config::{Bundle, Invalid, Main};

use super::{Taster, TasterError, TasterJob, TasterLimits, TasterMessage, Trial};
use crate::control::{ChangeError, problem};
use crate::store::db::Record;

/// About how much one taster is given.
const JOB_SIZE: usize = 4 << 20;

pub(in crate::control) type Tasted = Result<Option<Record>, Invalid>;

pub(in crate::control) fn spawn_failure(error: &std::io::Error) -> ChangeError {
    let help =
        "check that /proc is mounted, and the limits on processes and memory; nothing was changed";
    ChangeError::System(problem(format!("cannot start the config taster: {error}"), help))
}

impl Taster {
    /// One result for each trial, in order. `stored` are the settings that `settings` would replace.
    pub(in crate::control) fn taste(
        self,
        main: &Main,
        stored: Option<&Bundle>,
        settings: &Bundle,
        trials: Vec<Trial>,
    ) -> Result<Vec<Tasted>, ChangeError> {
        let size = |trial: &Trial| {
            100 + trial
                .new
                .iter()
                .map(|(_, new)| new)
                .chain(&trial.old)
                .map(Bundle::size)
                .sum::<usize>()
        };

        let mut earlier = (stored != Some(settings)).then(|| stored.cloned());
        let mut left = VecDeque::from(trials);
        let mut results = Vec::new();
        let limits = TasterLimits::for_settings(settings.size());
        while earlier.is_some() || !left.is_empty() {
            let mut taken = 0;
            let fits = |trial: &&Trial| {
                let has_room = taken < JOB_SIZE;
                taken += size(trial);
                has_room
            };
            let tenants: Vec<_> = left.iter().take_while(fits).cloned().collect();
            let path = main.path().map(ToOwned::to_owned);
            let job = TasterJob::Try {
                path,
                settings: settings.clone(),
                earlier: earlier.take(),
                tenants,
            };
            let before = results.len();
            let mut failure = None;
            let ended = self.run(job, limits, |tenant, message| match (tenant, message) {
                (Some(_), TasterMessage::Passed(record)) => results.push(Ok(record)),
                (Some(_), TasterMessage::Invalid(invalid)) => results.push(Err(invalid)),
                (None, TasterMessage::Invalid(invalid)) => failure = Some(invalid),
                _ => {}
            });
            match ended {
                Ok(()) => failure.map_or(Ok(()), Err)?,
                Err(TasterError::Spawn(error)) => return Err(spawn_failure(&error)),
                Err(TasterError::Crashed(None, invalid)) => return Err(invalid.into()),
                // A result is flushed only when the next tenant begins, so the culprit has none.
                Err(TasterError::Crashed(Some(_), invalid)) => results.push(Err(invalid)),
            }
            left.drain(..(results.len() - before).min(left.len()));
        }
        Ok(results)
    }
}
