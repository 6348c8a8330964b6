//! Preferring the local layer, and sharing workers with other routers.

use iris_core::{Failure, Pool, PoolSpec, Probe, Rng};

use crate::{NO_LABEL, SelectionExt, ask, at, fill, spec, tenant};

fn sidecar(layers: usize, routers: u32) -> PoolSpec {
    let local_layer = Some("layer-0".to_owned());
    PoolSpec { local_layer, other_routers: routers - 1, ..spec(layers, 4, Some(4)) }
}

#[test]
fn the_local_shard_is_used_until_it_is_full_or_dead_and_a_retry_leaves_it() {
    let pool = Pool::new("seed", &sidecar(3, 1));
    let is_local = |worker: usize| pool.workers()[worker].layer() == "layer-0";
    let tenant = tenant(&pool, "a", 2);
    let order: Vec<_> = fill(&pool, &tenant).iter().map(|lease| is_local(lease.worker())).collect();
    assert_eq!(order, [[true; 8], [false; 8], [false; 8]].concat());

    let retried =
        ask(&pool, &tenant).lease().retry(Failure::Unsent, NO_LABEL, at(0), &mut Rng::with_seed(1));
    assert!(!is_local(retried.unwrap().lease().worker()));
    for worker in tenant.footprint().filter(|&worker| is_local(worker)) {
        pool.record_probe(worker, Probe::Refused, at(0));
    }
    assert!(!is_local(ask(&pool, &tenant).lease().worker()));
}

#[test]
fn routers_together_keep_within_capacity_and_a_sidecar_keeps_half_of_its_own() {
    for (layers, each) in [(1, 1), (1, 4), (2, 1), (3, 1), (3, 2), (8, 1), (40, 1)] {
        for capacity in [1, 3, 16, 100] {
            let routers = layers as u32 * each;
            let spec = sidecar(layers, routers);
            let own = spec.slots("layer-0", capacity);
            let other = spec.slots("layer-1", capacity);
            assert!(own >= (capacity / 2 / each).max(1) && other >= 1);
            assert!(own * each + other * (routers - each) <= capacity || other == 1);
            let standalone = PoolSpec { local_layer: None, ..spec };
            assert_eq!(standalone.slots("layer-0", capacity), (capacity / routers).max(1));
        }
    }
    let pool = Pool::new("seed", &sidecar(3, 3));
    assert_eq!(fill(&pool, &tenant(&pool, "a", 1)).len(), 2 + 1 + 1);
}
