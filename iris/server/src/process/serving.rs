//! The serving process's side of supervision.

use std::io;
use std::os::fd::AsFd as _;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use iris_config::Launch;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::control::{Desk, Holdings, Line, Message, Serving, receive_on};
use super::server::Inheritance;
use super::upgrade::NOT_NOW;
use super::{Interruption, LOCKED_DIR, ROLE, STAND_IN, Server, cannot_start};
use crate::control::{Arrival, ChangeError, ConfigManager};
use crate::state::Stage;
use crate::sys;
use crate::telemetry::{EventKind, NewEvent};

/// How long a supervisor that is expected may take to call.
const CALL_TIME: Duration = Duration::from_secs(2);

/// Serves until it is stopped or succeeded. Standard input is the line to the supervisor.
pub async fn serve(launch: Launch) -> Result<(), ChangeError> {
    super::take_name();
    let failed = |error| cannot_start(&error);
    let mut interruption = Interruption::new().map_err(failed)?;
    let reloads = Arc::new(Notify::new());
    let mut hangup = signal(SignalKind::hangup()).map_err(failed)?;
    // It is for the supervisor, but a signal to the whole group comes here too.
    let _upgrade = signal(SignalKind::user_defined2()).map_err(failed)?;
    let mut line = io::stdin().as_fd().try_clone_to_owned().and_then(Line::over).map_err(failed)?;
    let Some((Message::Begin { arrival, restarts, stand_in }, Holdings { sockets, lock })) =
        line.receive().await
    else {
        return Err(failed(io::Error::other("its supervisor has gone")));
    };

    let server = Server::start(launch, Inheritance { sockets, lock, arrival, restarts }).await?;
    let mut post = Post {
        server,
        restarts,
        supervisor: Some(line),
        has_stand_in: stand_in,
        desk: None,
        upgrade: None,
        next_call: None,
        stand_in: None,
    };
    // Until the supervisor says that the old process has been told to go, that one may be staying.
    let mut is_on_trial = arrival == Arrival::Upgrade;
    if !is_on_trial || post.supervisor.as_ref().is_some_and(Line::is_open) {
        post.open_desk();
    }
    post.report();
    let mut sockets = post.server.manager.listeners.subscribe();
    let mut tasks = JoinSet::new();
    tasks.spawn(reload_when_asked(post.server.manager.clone(), reloads.clone()));
    let mut callers = JoinSet::new();

    let stage = loop {
        let orphaned = post.next_call.filter(|_| post.supervisor.is_none());
        let call_due = sleep_until(orphaned.unwrap_or_else(Instant::now));
        tokio::select! {
            () = interruption.next() => break Stage::Stopping,
            _ = hangup.recv() => reloads.notify_one(),
            _ = sockets.changed() => post.report(),
            () = call_due, if orphaned.is_some() => post.start_stand_in(),
            line = accept(post.desk.as_ref()) => drop(callers.spawn(first_message(line))),
            Some(call) = callers.join_next() => match call.ok().flatten() {
                Some((Message::Adopt { stand_in }, line)) => post.adopt(line, stand_in),
                Some((Message::Upgrade(path), line)) => post.begin_upgrade(path, Some(line)).await,
                _ => {}
            },
            heard = receive_on(post.supervisor.as_mut()) => match heard.map(|(message, _)| message) {
                Some(Message::Stop) => break Stage::Stopping,
                Some(Message::Upgraded(Ok(()))) => break Stage::Succeeded,
                Some(Message::Upgraded(Err(cause))) => post.give_up_upgrade(cause),
                Some(Message::Upgrade(binary)) => post.begin_upgrade(binary, None).await,
                Some(Message::Reload) => reloads.notify_one(),
                Some(Message::Wait) => {
                    is_on_trial = false;
                    post.server.manager.resume();
                    post.next_call = Some(Instant::now() + CALL_TIME);
                }
                Some(Message::Adopt { .. }) => post.next_call = None,
                Some(_) => {}
                None if is_on_trial => break Stage::Succeeded,
                None => post.lose_supervisor(),
            },
        }
    };

    let Post { server, supervisor, upgrade, desk, .. } = post;
    drop((desk, sockets, tasks));
    server.stop_accepting(stage);
    match (stage, upgrade.flatten()) {
        (Stage::Succeeded, caller) => {
            caller.into_iter().for_each(|caller| caller.send(&Message::Upgraded(Ok(()))))
        }
        _ => supervisor.iter().for_each(|line| line.send(&Message::Stopping)),
    }
    tracing::info!(pid = std::process::id(), "draining");
    // A signal to the whole group comes both directly and from the supervisor, and counts once.
    let mut signals_left = if interruption.has_come() { 1 } else { 2 };
    let hurried = async {
        while signals_left > 0 {
            interruption.next().await;
            signals_left -= 1;
        }
    };
    tokio::select! {
        () = server.drain() => tracing::info!(pid = std::process::id(), "stopped"),
        () = hurried => tracing::warn!("stopped at once by a second signal"),
    }
    Ok(())
}

async fn reload_when_asked(manager: Arc<ConfigManager>, asked: Arc<Notify>) {
    loop {
        asked.notified().await;
        let manager = manager.clone();
        // What comes of it is logged there.
        let _ = spawn_blocking(move || manager.reload(false)).await;
    }
}

async fn accept(desk: Option<&Desk>) -> Line {
    let Some(desk) = desk else { return std::future::pending().await };
    loop {
        match desk.accept().await {
            Ok(line) => return line,
            Err(_) => sleep(CALL_TIME / 20).await,
        }
    }
}

async fn first_message(mut line: Line) -> Option<(Message, Line)> {
    let (message, _) = timeout(CALL_TIME, line.receive()).await.ok()??;
    Some((message, line))
}

struct Post {
    server: Server,
    restarts: u64,
    supervisor: Option<Line>,
    has_stand_in: bool,
    desk: Option<Desk>,
    /// An upgrade in progress, with the command that waits for it.
    upgrade: Option<Option<Line>>,
    /// When to start a stand-in, if there is no supervisor by then.
    next_call: Option<Instant>,
    /// The last one that was started.
    stand_in: Option<tokio::process::Child>,
}

impl Post {
    fn state_dir(&self) -> PathBuf {
        self.server.state.state_dir.path().to_owned()
    }

    fn open_desk(&mut self) {
        let warn = |error: &io::Error| tracing::warn!(%error, "cannot open the control socket; upgrades will not work");
        self.desk = Desk::open(&self.state_dir()).inspect_err(warn).ok();
    }

    fn report(&self) {
        let log = self.server.state.snapshots.current().config.log.clone();
        let pid = std::process::id();
        let state_dir = self.state_dir();
        let serving = Message::Serving(Serving {
            pid,
            state_dir,
            restarts: self.restarts,
            log: (log.format, log.level),
        });
        let sockets = self.server.manager.listeners.sockets();
        self.supervisor
            .iter()
            .for_each(|line| line.send_holdings(&sockets, Some(&self.server.lock), &serving));
    }

    fn lose_supervisor(&mut self) {
        self.supervisor = None;
        self.give_up_upgrade("the supervisor died meanwhile".to_owned());

        self.next_call.get_or_insert_with(|| {
            let text = "the supervisor has died; serving goes on under a new one";
            self.server.state.telemetry.emit(NewEvent::new(EventKind::SupervisorLost, text));
            Instant::now()
        });
    }

    fn start_stand_in(&mut self) {
        self.next_call = Some(Instant::now() + CALL_TIME);
        if self.stand_in.as_mut().is_some_and(|slow| matches!(slow.try_wait(), Ok(None))) {
            return;
        }
        let mut command = tokio::process::Command::from(sys::own_program());
        command
            .args(std::env::args_os().skip(1))
            .env(ROLE, STAND_IN)
            .env(LOCKED_DIR, self.state_dir());
        let failed = |error: &io::Error| tracing::error!(%error, "cannot start a supervisor");
        self.stand_in = command.stdin(Stdio::null()).spawn().inspect_err(failed).ok();
    }

    fn adopt(&mut self, line: Line, stand_in: bool) {
        let is_welcome =
            self.supervisor.is_none() || (self.has_stand_in && !stand_in && self.upgrade.is_none());
        if is_welcome {
            self.supervisor.replace(line).into_iter().for_each(|old| old.send(&Message::Dismissed));
            // The runtime reaps a child that is let go.
            self.has_stand_in = stand_in;
            self.next_call = None;
            self.stand_in = None;
            self.report();
        } else if self.next_call.is_some() {
            // The supervisor's own end of the old line has closed, but that has not been read yet.
            self.supervisor = None;
            self.adopt(line, stand_in);
        }
    }

    async fn begin_upgrade(&mut self, binary: PathBuf, caller: Option<Line>) {
        let waited_for = self.next_call.is_some() || self.upgrade.is_some();
        let Some(supervisor) = self.supervisor.as_ref().filter(|_| !waited_for) else {
            let refusal = Message::Upgraded(Err(NOT_NOW.to_owned()));
            return caller.into_iter().for_each(|caller| caller.send(&refusal));
        };
        let manager = self.server.manager.clone();
        let _ = spawn_blocking(move || manager.pause()).await;
        supervisor.send(&Message::Upgrade(binary));
        self.upgrade = Some(caller);
    }

    fn give_up_upgrade(&mut self, cause: String) {
        let Some(caller) = self.upgrade.take() else { return };
        let text = format!("the upgrade failed, and the old process stays: {cause}");
        self.server.state.telemetry.emit(NewEvent::new(EventKind::UpgradeFailed, text));
        self.server.manager.resume();
        // The new process may have taken its name.
        self.open_desk();
        caller.into_iter().for_each(|caller| caller.send(&Message::Upgraded(Err(cause.clone()))));
    }
}
