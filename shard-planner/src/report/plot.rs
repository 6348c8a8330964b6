//! Plots as inline SVG.

use std::io;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::words::figure;

/// Plotters rounds to whole units, which makes stairs of a line unless a pixel has several.
const PIXEL: u32 = 8;
const SIZE: (u32, u32) = (832 * PIXEL, 320 * PIXEL);
const FONT: (&str, u32) = ("sans-serif", 17 * PIXEL);

/// From the Okabe-Ito palette, which colour-blind readers can tell apart.
const COLORS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const GRID: RGBColor = RGBColor(228, 232, 237);

/// With more points than this, markers and the gaps between bars would blur.
const MAX_DISTINCT_POINTS: usize = 70;

pub(crate) struct Plot {
    pub(crate) title: String,
    pub(crate) x_label: &'static str,
    pub(crate) y_label: &'static str,
    pub(crate) shape: Shape,
    pub(crate) series: Vec<PlotSeries>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Bars,
    /// Lines whose `y` are the decimal logarithms of chances, which may be too small for an `f64`.
    LogLines,
}

pub(crate) struct PlotSeries {
    /// For the legend, which is shown if there are several series.
    pub(crate) name: String,
    /// The `x` are evenly spaced whole numbers. A point whose `y` is not finite is left out.
    pub(crate) points: Vec<(f64, f64)>,
}

impl PlotSeries {
    pub(crate) fn new(name: impl Into<String>, first_x: u32, y: impl Iterator<Item = f64>) -> Self {
        Self { name: name.into(), points: (first_x..).map(f64::from).zip(y).collect() }
    }

    fn finite(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().copied().filter(|(_, y)| y.is_finite())
    }
}

impl Plot {
    pub(super) fn to_svg(&self) -> io::Result<String> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, SIZE).into_drawing_area())
            .map_err(io::Error::other)?;
        Ok(svg)
    }

    fn draw(
        &self,
        area: DrawingArea<SVGBackend<'_>, Shift>,
    ) -> Result<(), DrawingAreaErrorKind<io::Error>> {
        let (x, y) = self.ranges();
        // Asking for no more labels than there are whole numbers keeps ticks on them.
        let labels = |range: &Range<f64>, most| ((range.end - range.start) as usize + 1).min(most);
        let is_log = self.shape == Shape::LogLines;
        let mut chart = ChartBuilder::on(&area)
            .margin(12 * PIXEL)
            .x_label_area_size(44 * PIXEL)
            .y_label_area_size(80 * PIXEL)
            .build_cartesian_2d(x.clone(), y.clone())?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID.stroke_width(PIXEL))
            .axis_style(BLACK.stroke_width(PIXEL))
            .set_all_tick_mark_size(4 * PIXEL)
            .label_style(FONT)
            .x_desc(self.x_label)
            .y_desc(self.y_label)
            .x_labels(labels(&x, 18))
            .y_labels(if is_log { labels(&y, 9) } else { 7 })
            .x_label_formatter(&|&x| if x.fract() == 0.0 { figure(x) } else { String::new() })
            .y_label_formatter(&|&y| if is_log { power_of_ten(y) } else { figure(y) })
            .draw()?;

        let is_sparse = x.end - x.start <= MAX_DISTINCT_POINTS as f64;
        for (series, &color) in self.series.iter().zip(COLORS.iter().cycle()) {
            let drawn = if is_log {
                let line = LineSeries::new(series.finite(), color.filled().stroke_width(2 * PIXEL));
                chart.draw_series(line.point_size(if is_sparse { 3 * PIXEL } else { 0 }))?
            } else {
                let width = (x.end - x.start) / series.points.len() as f64;
                let half = width * if is_sparse { 0.4 } else { 0.5 };
                let bar = |(x, y)| Rectangle::new([(x - half, 0.0), (x + half, y)], color.filled());
                chart.draw_series(series.finite().map(bar))?
            };
            let key = move |at| Circle::new(at, 5 * PIXEL, color.filled());
            drawn.label(&series.name).legend(key);
        }
        if self.series.len() > 1 {
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::LowerLeft)
                .label_font(FONT)
                .margin(16 * PIXEL)
                .legend_area_size(12 * PIXEL)
                .draw()?;
        }
        area.present()
    }

    fn ranges(&self) -> (Range<f64>, Range<f64>) {
        let xs = || self.series.iter().flat_map(|series| &series.points).map(|&(x, _)| x);
        let ys = || self.series.iter().flat_map(PlotSeries::finite).map(|(_, y)| y);
        let left = xs().reduce(f64::min).unwrap_or(0.0);
        let right = xs().fold(0.0, f64::max);
        let y = match self.shape {
            Shape::Bars => 0.0..ys().reduce(f64::max).filter(|&y| y > 0.0).unwrap_or(1.0) * 1.05,
            Shape::LogLines => (ys().fold(-0.5, f64::min) * 1.03).floor()..0.0,
        };
        (left - 0.5..right + 0.5, y)
    }
}

fn power_of_ten(exponent: f64) -> String {
    match exponent {
        0.0 => "1".to_owned(),
        _ if exponent.fract() == 0.0 => format!("1e{exponent}"),
        _ => String::new(),
    }
}
