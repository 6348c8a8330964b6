//! The same workers without layered shards.

use num_bigint::BigUint;

use super::big::choose;
use super::{Cover, Layout, Odds, Probability};

pub(super) fn unsharded(layout: &Layout, bad_tenants: u32) -> Odds {
    let most_lost = 2 * layout.largest_layer() > layout.workers();
    all_or_nothing(Probability::certain_if(bad_tenants > 0), Probability::certain_if(most_lost))
}

pub(super) fn partitions(layout: &Layout, bad_tenants: u32) -> Odds {
    let workers = layout.workers();
    let size = layout.footprint();
    let groups = workers / size;
    let is_mostly_lost = |&group: &u32| {
        let start = group * size;
        let end = if group + 1 == groups { workers } else { start + size };
        2 * layout.largest_layer().min(end).saturating_sub(start) > end - start
    };
    let mostly_lost = (0..groups).filter(is_mostly_lost).count();
    all_or_nothing(
        Cover { workers: groups, shard_size: 1, bad_tenants }.any_of(1),
        Probability::ratio(&mostly_lost.into(), &groups.into()),
    )
}

pub(super) fn flat(layout: &Layout, bad_tenants: u32, attempts: u32) -> Odds {
    let workers = layout.workers();
    let size = layout.footprint();
    let cover = Cover { workers, shard_size: size, bad_tenants };
    Odds {
        any_overlap: cover.any_of(size),
        request_fails: cover.all_of(1),
        request_fails_with_retries: cover.all_of(attempts.min(size)),
        total_loss: cover.all_of(size),
        most_lost_with_layer: mostly_within(layout.largest_layer(), workers, size),
    }
}

/// Two tenants share all their workers or none, so neither retries nor steering help.
fn all_or_nothing(loss: Probability, most_lost_with_layer: Probability) -> Odds {
    Odds {
        any_overlap: loss,
        request_fails: loss,
        request_fails_with_retries: loss,
        total_loss: loss,
        most_lost_with_layer,
    }
}

/// The chance that over half of `size` workers, drawn from `workers`, are among `layer` given ones.
fn mostly_within(layer: u32, workers: u32, size: u32) -> Probability {
    let rest = workers - layer;
    let least = (size / 2 + 1).max(size.saturating_sub(rest));
    let mut ways = choose(layer, least) * choose(rest, size - least);
    let mut sum = BigUint::ZERO;
    for inside in least..=size.min(layer) {
        sum += &ways;
        ways =
            ways * (layer - inside) * (size - inside) / (inside + 1) / (rest + inside + 1 - size);
    }
    Probability::ratio(&sum, &choose(workers, size))
}
