//! A worker's name.

use std::fmt;
use std::sync::Arc;

/// One backend that can fail alone, known by its layer and its id. It is cheap to clone, and can be
/// the key of a map that leads to your connection or channel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Worker {
    layer: Arc<str>,
    id: Arc<str>,
}

impl Worker {
    /// Names a worker, which need not be in any topology.
    pub fn new(layer: &str, id: &str) -> Self {
        Self { layer: layer.into(), id: id.into() }
    }

    /// The name of its layer.
    pub fn layer(&self) -> &str {
        &self.layer
    }

    /// Unique within its layer, and often its address.
    pub fn id(&self) -> &str {
        &self.id
    }
}

/// As `layer/id`.
impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.layer, self.id)
    }
}
