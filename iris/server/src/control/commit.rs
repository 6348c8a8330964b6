//! Putting tasted changes into the store and into force. Whatever can fail does so before either.

use std::time::Instant;

use iris_config::{Config, NamedFile};

use super::prepare::Prepared;
use super::{Keeper, Pen, Refusal};
use crate::store::AdminFiles;
use crate::store::db::{self, Record, Touched, Writer};
use crate::telemetry;

pub(super) type Changes = std::collections::BTreeMap<String, Option<Record>>;

impl Keeper {
    pub(super) fn commit<T>(
        &self,
        pen: &mut Pen,
        prepared: Option<Prepared>,
        work: impl FnOnce(&mut Writer<'_>) -> db::Result<T>,
    ) -> Result<T, Refusal> {
        let plan = self.fleet.plan();
        let config =
            prepared.as_ref().map_or(&plan.config, |prepared| &prepared.settings.config).reload;
        let ((made, newest), touched) = pen.store.write(|writer| {
            let before = writer.head.generation;
            let made = work(writer)?;
            // The first has nothing to fall back on.
            if before == 0 || config.bake.is_zero() {
                writer.head.good = writer.head.generation;
            }
            writer.forget_old(config.generations.get())?;
            Ok((
                made,
                Some(writer.head.generation)
                    .filter(|&newest| newest > before.max(writer.head.good)),
            ))
        })?;
        pen.baking.extend(newest.map(|generation| (generation, Instant::now())));
        self.publish(pen, Some(&touched), prepared).map(|()| made)
    }

    /// `touched` is `None` if anything may have changed.
    pub(super) fn publish(
        &self,
        pen: &mut Pen,
        touched: Option<&Touched>,
        prepared: Option<Prepared>,
    ) -> Result<(), Refusal> {
        let view = pen.store.view()?;
        let Some(Prepared { bundle, settings, sockets, access_log, token }) = prepared else {
            self.fleet.publish(view, touched, None);
            return Ok(());
        };
        let config = settings.config.clone();
        telemetry::configure_logging(config.log.format, config.log.level);
        access_log.into_iter().for_each(|sink| self.fleet.access_log.switch_to(sink));
        (pen.installed, *self.token.lock()) = (Some(bundle), token);
        self.fleet.publish(view, touched, Some(settings));
        self.sockets.send_replace(sockets);
        self.note_admin(&config);
        Ok(())
    }

    /// Tells commands how to reach this router.
    fn note_admin(&self, config: &Config) {
        let Some(address) = self.sockets.borrow().address(&config.admin.key()) else { return };
        let absolute = |file: Option<&NamedFile>| std::path::absolute(&file?.path).ok();
        let cert = absolute(config.admin.certificate.as_ref().map(|pair| &pair.cert));
        let files = AdminFiles { token: absolute(config.admin.token_file.as_ref()), cert };
        if let Err(error) = self.fleet.state_dir.set_admin(address, &files) {
            tracing::warn!(%error, "cannot write the admin address to state_dir; commands will need --admin");
        }
    }
}
