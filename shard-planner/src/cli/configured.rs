//! A pool from a config file, in place of the flags that describe one.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use iris_config::{PoolConfig, Setup};

use super::CommandError;
use super::input::refuse_discovered;
use crate::Error;

#[derive(Args)]
pub(super) struct ConfigArgs {
    /// Take the pool's layers and settings from this config file
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["layers", "workers"])]
    config: Option<PathBuf>,
    /// The pool, if the file has several
    #[arg(long, value_name = "NAME", requires = "config")]
    pool: Option<String>,
}

pub(super) struct ConfiguredPool {
    pub(super) pool: Arc<PoolConfig>,
    pub(super) routers: usize,
}

impl ConfigArgs {
    pub(super) fn load(&self) -> Result<Option<ConfiguredPool>, CommandError> {
        let Some(path) = &self.config else { return Ok(None) };
        let setup = Setup::load(path)?;
        let pools = &setup.config.pools;
        let found = match (&self.pool, &pools[..]) {
            (Some(name), _) => pools
                .iter()
                .find(|pool| pool.name == *name)
                .ok_or(format!("there is no pool {name:?}")),
            (None, [only]) => Ok(only),
            (None, _) => Err("the config has several pools".to_owned()),
        };
        let names = Vec::from_iter(pools.iter().map(|pool| pool.name.as_str())).join(", ");
        let pool =
            found.map_err(|cause| Error::new(cause, format!("give --pool with one of {names}")))?;
        refuse_discovered([&**pool])?;
        Ok(Some(ConfiguredPool { pool: pool.clone(), routers: setup.config.routers.unwrap_or(1) }))
    }
}

impl ConfiguredPool {
    pub(super) fn layer_sizes(&self) -> Vec<usize> {
        self.pool.spec.layers.iter().map(|layer| layer.workers.len()).collect()
    }

    /// `None` if the router is left to learn it.
    pub(super) fn capacity(&self) -> Result<Option<u32>, Error> {
        let workers = self.pool.spec.layers.iter().flat_map(|layer| &layer.workers);
        let mut capacities = workers.map(|worker| worker.capacity);
        let first = capacities.next().flatten();
        match capacities.all(|capacity| capacity == first) {
            true => Ok(first),
            false => Err(Error::new(
                "the pool's workers differ in capacity",
                "give one for all with --worker-capacity",
            )),
        }
    }
}
