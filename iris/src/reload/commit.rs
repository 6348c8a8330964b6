//! Putting tasted changes into the store and into force. Whatever can fail does so before either.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::time::Instant;

use super::{Keeper, Pen, Refusal, problem};
use crate::config::{Bundle, Config, Invalid, NamedFile, admin_token};
use crate::fleet::Settings;
use crate::net::Sockets;
use crate::store::AdminFiles;
use crate::store::db::{self, Record, Touched, View, Writer};
use crate::telemetry::{self, AccessLog, Sink};

pub(super) const NO_SEED: &str =
    "there is no seed, so anyone could pick a name that shares a victim's shards";
const STRANDED_SHOWN: usize = 5;

pub(super) type Changes = std::collections::BTreeMap<String, Option<Record>>;

/// Settings with all that they need from the machine.
pub(super) struct Prepared {
    bundle: Bundle,
    settings: Settings,
    sockets: Sockets,
    access_log: Option<Sink>,
    token: String,
}

impl Keeper {
    /// `None` if these settings are in force already.
    pub(super) fn prepare(&self, pen: &Pen, bundle: &Bundle) -> Result<Option<Prepared>, Refusal> {
        if pen.installed.as_ref() == Some(bundle) {
            return Ok(None);
        }
        // They would open the listeners again.
        if self.fleet.is_draining() {
            return Err(super::not_now());
        }
        let settings = Settings::load(self.launch.config(bundle)?)?;
        let (config, state) = (&settings.config, &self.fleet.state_dir);
        if self.fleet.identifier.is_some() && config.seed.is_public() {
            let help = "set seed, or IRIS_SEED, to identify tenants with a closure";
            return Err(Refusal::Conflict(problem(NO_SEED, help)));
        }
        let token =
            token_on_disk(config).or(settings.admin_token.clone()).or_else(|| state.admin_token());
        let token =
            token.map_or_else(|| state.generate_admin_token(), Ok).map_err(db::Error::from)?;
        let (sockets, access_log) = (self.open_sockets(config)?, open_access_log(config)?);
        Ok(Some(Prepared { bundle: bundle.clone(), settings, sockets, access_log, token }))
    }

    /// Refuses settings under which a tenant that stays as it is would no longer load.
    pub(super) fn refuse_to_strand(
        &self,
        view: &View,
        old: Option<&Bundle>,
        new: &Bundle,
        changes: &Changes,
    ) -> Result<(), Refusal> {
        let Some(old) = old.filter(|old| *old != new) else { return Ok(()) };
        let (old, new) = (self.launch.config(old), self.launch.config(new)?);
        let takes_nothing_away = |old: Config| {
            old.pools.iter().all(|pool| new.find_pool(&pool.name).is_some())
                && !new.tenancy.has_patterns_beyond(&old.tenancy)
        };
        if old.is_ok_and(takes_nothing_away) {
            return Ok(());
        }
        let mut errors = Vec::new();
        view.each_tenant("", |name, record| {
            if !changes.contains_key(name) {
                let lost = record.pool.filter(|pool| new.find_pool(pool).is_none()).map(|pool| {
                    let cause = format!(
                        "tenant {name:?} of {} uses pool {pool:?}, which is gone",
                        record.source.describe()
                    );
                    problem(cause, "move or remove the tenant first")
                });
                let contested = || {
                    record.hosts.iter().find_map(|(host, _)| new.tenancy.allow(name, host).err())
                };
                errors.extend(lost.or_else(|| Some(contested()?.at(None))));
            }
            if errors.len() < STRANDED_SHOWN {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        if errors.is_empty() { Ok(()) } else { Err(Invalid(errors).into()) }
    }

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

    /// A token that was revoked must stay so, whatever becomes of the settings.
    pub(super) fn refresh_token(&self, _pen: &Pen) {
        token_on_disk(&self.fleet.plan().config)
            .into_iter()
            .for_each(|token| *self.token.lock() = token);
    }

    /// So that a rotated file is let go.
    pub(super) fn reopen_access_log(&self) {
        match open_access_log(&self.fleet.plan().config) {
            Ok(sink) => sink.into_iter().for_each(|sink| self.fleet.access_log.switch_to(sink)),
            Err(refusal) => tracing::error!("{}", refusal.explain()),
        }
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

    fn open_sockets(&self, config: &Config) -> Result<Sockets, Refusal> {
        let old = self.sockets.borrow().clone();
        let listeners = config
            .listeners
            .iter()
            .map(|l| (l.key.clone(), l.address, self.threads, "the listener's address"));
        let mut new = old.inherited();
        for (key, address, copies, setting) in
            listeners.chain([(config.admin.key(), config.admin.address, 1, "admin.address")])
        {
            let opened = old
                .open(&key, address, copies)
                .map_err(|error| cannot_listen(address, &error, setting))?;
            new.0.insert(key, opened);
        }
        Ok(new)
    }
}

fn token_on_disk(config: &Config) -> Option<String> {
    let path = config
        .admin
        .token_file
        .as_ref()
        .map(|file| file.path.clone())
        .filter(|path| path.is_file())?;
    admin_token(Some(&NamedFile::new(path))).ok()?
}

fn cannot_listen(address: SocketAddr, error: &io::Error, setting: &str) -> Refusal {
    let remedy = match error.kind() {
        io::ErrorKind::AddrInUse => "stop the program that holds this port",
        io::ErrorKind::PermissionDenied => "grant CAP_NET_BIND_SERVICE for ports below 1024",
        _ => "check that this machine has that address",
    };
    Refusal::System(problem(
        format!("cannot listen on {address}: {error}"),
        &format!("{remedy}, or change {setting}"),
    ))
}

fn open_access_log(config: &Config) -> Result<Option<Sink>, Refusal> {
    let open = |path: &std::path::PathBuf| {
        AccessLog::open(path).map_err(|error| {
            let cause = format!("cannot write to {}: {error}", path.display());
            Refusal::System(problem(
                cause,
                "set log.access to a file in a writable folder, or to \"-\"",
            ))
        })
    };
    config.log.access.as_ref().map(open).transpose()
}
