//! What is learnt at run time and laid over the config: discovered workers, other routers, and drains.

use std::collections::{BTreeMap, HashSet};

use iris_config::provider::Member;
use iris_config::{self as config, Address, Config};
use iris_core::{LayerSpec, PoolSpec, WorkerSpec};
use xxhash_rust::xxh3::xxh3_64;

use super::Snapshot;
use crate::store::verdicts::WorkerName;

#[derive(Default)]
pub struct Overlay {
    /// By pool.
    pub(super) members: BTreeMap<String, Vec<Member>>,
    pub(super) routers: Option<usize>,
    /// Saved drains of workers that have not been seen in this run.
    pub(super) awaited_drains: Vec<WorkerName>,
}

impl Overlay {
    pub(super) fn routers(&self, config: &Config) -> usize {
        config.routers.or(self.routers).unwrap_or(1)
    }

    /// A pool as the core takes it, and its workers' addresses in the same order.
    pub(super) fn apply(
        &self,
        config: &Config,
        pool: &config::PoolConfig,
    ) -> (PoolSpec, Vec<Address>) {
        let mut listed = pool.addresses.iter().cloned();
        let mut layers: BTreeMap<&str, Vec<(WorkerSpec, Address)>> = (pool.spec.layers.iter())
            .map(|layer| (&*layer.name, layer.workers.iter().cloned().zip(&mut listed).collect()))
            .collect();
        let mut taken: HashSet<_> = (pool.spec.layers.iter())
            .flat_map(|layer| layer.workers.iter().map(|worker| (&layer.name, &worker.id)))
            .collect();
        let found = self.members.get(&pool.name).filter(|_| pool.discovery.is_some());

        for member in found.into_iter().flatten() {
            if taken.insert((&member.layer, &member.id)) {
                let spec = WorkerSpec {
                    readiness: member.readiness,
                    ..WorkerSpec::new(member.id.clone(), pool.worker_capacity)
                };
                layers.entry(&member.layer).or_default().push((spec, Address::Ip(member.address)));
            }
        }

        let mut addresses = Vec::new();
        let layers = layers.into_iter().map(|(name, workers)| {
            let workers = workers.into_iter().map(|(spec, address)| {
                let incarnation = xxh3_64(format!("{address:?}").as_bytes());
                addresses.push(address);
                WorkerSpec { incarnation, ..spec }
            });
            LayerSpec { name: name.to_owned(), workers: workers.collect() }
        });

        let spec = PoolSpec {
            layers: layers.collect(),
            local_layer: config.local_layer.clone(),
            other_routers: self.routers(config).saturating_sub(1) as u32,
            ..pool.spec.clone()
        };
        (spec, addresses)
    }

    /// A drain goes by the worker's name, and ends when that leaves the pool.
    pub(super) fn carry_drains(&mut self, old: &Snapshot, new: &Snapshot) {
        for name in old.pools.iter().flat_map(|pool| pool.drained()) {
            new.drain(&name);
        }
        self.awaited_drains.retain(|name| !new.drain(name));
    }
}
