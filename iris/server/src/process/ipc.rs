//! How a router's processes talk to each other: JSON datagrams, with descriptors attached.
//!
//! An upgrade has two releases talk, so messages may be added but never changed. Unknown ones are
//! skipped.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use iris_config::{LogFormat, LogLevel};
use rustix::cmsg_space;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

use crate::control::StartReason;
use crate::net::Sockets;
use crate::store::CONTROL;

/// In one message. The kernel allows 253.
const MAX_DESCRIPTORS: usize = 128;
const MAX_MESSAGE: usize = 16 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) enum ControlMessage {
    /// With sockets attached. The next message of another kind is what they come with.
    Sockets(String),
    /// With the lock of `state_dir` attached, and likewise.
    Lock,

    // To a serving process.
    Begin {
        #[serde(rename = "arrival")]
        start_reason: StartReason,
        restarts: u64,
        stand_in: bool,
    },
    /// The sender wants to be its supervisor.
    Adopt {
        stand_in: bool,
    },
    Reload,
    Stop,
    /// Its supervisor is about to become the new binary, and will be back.
    Wait,
    Upgraded(Result<(), String>),

    // To a supervisor.
    /// It serves, on the sockets that come with this. Sent again whenever any of it changes.
    Serving(Serving),
    Stopping,
    Dismissed,

    /// From a command or supervisor to a serving process, which passes it on once it has paused
    /// changes.
    Upgrade(PathBuf),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Serving {
    pub(super) pid: u32,
    pub(super) state_dir: PathBuf,
    pub(super) restarts: u64,
    pub(super) log: (LogFormat, LogLevel),
}

/// The sockets and the lock, which stay open while no process serves.
#[derive(Default)]
pub(super) struct InheritedFds {
    pub(super) sockets: Sockets,
    pub(super) lock: Option<File>,
}

pub(super) struct ControlSocket {
    /// Not a stream: the type serves only to wait on it.
    socket: UnixStream,
    arriving: InheritedFds,
}

impl ControlSocket {
    pub(super) fn over(socket: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(Self { socket: UnixStream::from_std(socket.into())?, arriving: InheritedFds::default() })
    }

    /// The other end is for a child's standard input.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        Ok((Self::over(ours.into())?, theirs.into()))
    }

    /// To the serving process that has this folder.
    pub(super) fn connect(state_dir: &Path) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
        at_control(state_dir, |address| socket.connect_timeout(address, CONNECT_TIMEOUT))?;
        Self::over(socket.into())
    }

    /// Whether the peer calls itself `pid`, as far as can be told from here.
    pub(super) fn is_with(&self, pid: u32) -> bool {
        let Ok(Some(peer)) = self.socket.peer_cred().map(|peer| peer.pid()) else { return true };
        let status = std::fs::read_to_string(format!("/proc/{peer}/status"));
        let numbers = status
            .as_ref()
            .ok()
            .and_then(|status| status.lines().find(|line| line.starts_with("NSpid:")));
        numbers.is_none_or(|numbers| numbers.split_whitespace().last() == Some(&pid.to_string()))
    }

    pub(super) fn is_open(&self) -> bool {
        !matches!(
            recv(&self.socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT),
            Ok((0, _)) | Err(Errno::CONNRESET)
        )
    }

    /// A peer that has gone shows in [`Self::receive`].
    pub(super) fn send(&self, message: &ControlMessage) {
        self.send_with(message, &[]);
    }

    pub(super) fn send_with_fds(
        &self,
        sockets: &Sockets,
        lock: Option<&File>,
        message: &ControlMessage,
    ) {
        for (key, sockets) in &sockets.0 {
            for some in sockets.chunks(MAX_DESCRIPTORS) {
                self.send_with(
                    &ControlMessage::Sockets(key.to_string()),
                    &Vec::from_iter(some.iter().map(|s| s.as_fd())),
                );
            }
        }
        lock.into_iter().for_each(|lock| self.send_with(&ControlMessage::Lock, &[lock.as_fd()]));
        self.send(message);
    }

    /// `None` once the other side has gone. Nothing is lost if this is cancelled.
    pub(super) async fn receive(&mut self) -> Option<(ControlMessage, InheritedFds)> {
        loop {
            let (bytes, mut attached) =
                self.socket.async_io(Interest::READABLE, || read(&self.socket)).await.ok()?;
            match serde_json::from_slice(&bytes) {
                _ if bytes.is_empty() => return None,
                Ok(ControlMessage::Sockets(key)) => {
                    let sockets = self.arriving.sockets.0.entry(key.into()).or_default();
                    sockets.extend(attached.into_iter().map(|socket| Arc::new(socket.into())));
                }
                Ok(ControlMessage::Lock) => self.arriving.lock = attached.pop().map(File::from),
                Ok(message) => return Some((message, std::mem::take(&mut self.arriving))),
                Err(_) => {}
            }
        }
    }

    fn send_with(&self, message: &ControlMessage, descriptors: &[BorrowedFd<'_>]) {
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let bytes = serde_json::to_vec(message).unwrap_or_else(|_| b"null".into());
        let send =
            || sendmsg(&self.socket, &[IoSlice::new(&bytes)], &mut attached, SendFlags::NOSIGNAL);
        let _ = rustix::io::retry_on_intr(send);
    }
}

/// Never ready without a control socket.
pub(super) async fn receive_on(
    socket: Option<&mut ControlSocket>,
) -> Option<(ControlMessage, InheritedFds)> {
    match socket {
        Some(socket) => socket.receive().await,
        None => std::future::pending().await,
    }
}

fn read(socket: &UnixStream) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut bytes = vec![0; MAX_MESSAGE];
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let size = recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut attached, flags)?.bytes;
    bytes.truncate(size);
    let rights = attached.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok((bytes, rights.flatten().collect()))
}

/// Where a serving process accepts control connections.
pub(super) struct ControlListener(UnixListener);

impl ControlListener {
    pub(super) fn open(state_dir: &Path) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        let _ = std::fs::remove_file(state_dir.join(CONTROL));
        at_control(state_dir, |address| socket.bind(address))?;
        socket.listen(16)?;
        UnixListener::from_std(OwnedFd::from(socket).into()).map(Self)
    }

    /// A caller can have the router run any program, so it must be the same user, or root.
    pub(super) async fn accept(&self) -> io::Result<ControlSocket> {
        let (socket, _) = self.0.accept().await?;
        let caller = socket.peer_cred()?.uid();
        match caller == 0 || caller == rustix::process::geteuid().as_raw() {
            true => Ok(ControlSocket { socket, arriving: InheritedFds::default() }),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

/// A socket's path can have only 107 bytes, so it goes by way of the open folder.
fn at_control(state_dir: &Path, reach: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    let folder = File::open(state_dir)?;
    reach(&SockAddr::unix(format!("/proc/self/fd/{}/{CONTROL}", folder.as_raw_fd()))?)
}
