//! Whose process a server runs in.

use crate::control::Taster;
use crate::state::Identifier;
use crate::sys;

pub enum HostProcess {
    Iris,
    /// Another program, whose limits and command line are not ours.
    Embedder {
        identifier: Option<Identifier>,
        /// From a config that has no file.
        threads: Option<usize>,
    },
}

impl HostProcess {
    pub(super) fn taster(&self) -> Taster {
        match self {
            Self::Iris => Taster::Process,
            Self::Embedder { .. } => Taster::Thread,
        }
    }

    pub(super) fn threads(&self) -> Option<usize> {
        match self {
            Self::Iris => None,
            Self::Embedder { threads, .. } => *threads,
        }
    }

    pub(super) fn descriptors(&self) -> usize {
        match self {
            Self::Iris => sys::raise_descriptor_limit(),
            Self::Embedder { .. } => sys::descriptor_limit(),
        }
    }

    pub(super) fn into_identifier(self) -> Option<Identifier> {
        match self {
            Self::Iris => None,
            Self::Embedder { identifier, .. } => identifier,
        }
    }
}
