//! The plots that several commands share.

use crate::report::words::counted;
use crate::report::{Plot, PlotSeries, Shape};
use crate::{Layout, Probability};

/// The plot goes this far past the layout's own layers, to show what adding some would buy.
const MORE_LAYERS: usize = 4;

/// Trouble that is this many times worse gets a line of its own.
const WORSE: [u32; 3] = [1, 4, 16];

pub(super) fn risk_against_layers(layout: &Layout, bad_tenants: u32) -> Plot {
    let layers = layout.layers().len();
    let line = |factor| {
        let bad = bad_tenants.max(1) * factor;
        let losses = layout.total_loss_by_layers(bad, layers + MORE_LAYERS);
        PlotSeries::new(counted(bad, "bad tenant"), 1, losses.into_iter().map(Probability::log10))
    };
    Plot {
        title: format!("Risk against layers (this layout has {layers})"),
        x_label: "layers",
        y_label: "chance of losing every worker",
        shape: Shape::LogLines,
        series: WORSE.map(line).into(),
    }
}

pub(super) fn overlap(chances: &[Probability]) -> Plot {
    Plot {
        title: "Overlap with the bad tenants".to_owned(),
        x_label: "workers shared",
        y_label: "chance",
        shape: Shape::LogLines,
        series: vec![PlotSeries::new("chance", 0, chances.iter().map(|chance| chance.log10()))],
    }
}
