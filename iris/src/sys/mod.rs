//! Calls into the operating system and the C library. All `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Linux's own default ceiling. Container runtimes grant a billion, which no memory could back.
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Raises the soft limit on descriptors to the hard one, and returns the limit then in force.
pub fn raise_descriptor_limit() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the router works within the soft limit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS) as usize
}

/// Whether the router itself ran out of descriptors, ports or memory.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::ADDRNOTAVAIL)
    )
}

/// Whether the kernel still holds bytes for this socket that its peer has not acknowledged.
pub fn has_unsent_bytes(socket: BorrowedFd<'_>) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open while it is borrowed, and TIOCOUTQ writes one int, to `bytes`.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    status == 0 && bytes > 0
}

/// Hands freed memory back to the kernel. By itself, glibc returns only the top of its heap.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointer, locks the arenas itself, and touches only free chunks.
    unsafe {
        libc::malloc_trim(0);
    }
}
