//! A command's findings as one document, for a terminal or a browser.
//!
//! Everything that goes in is plain text. Each renderer escapes it.

mod html;
mod plot;
mod text;
pub(crate) mod words;

pub(crate) use plot::{Plot, PlotSeries, Shape};
pub(crate) use text::printable;

pub(crate) struct Document {
    title: String,
    blocks: Vec<Block>,
}

enum Block {
    Heading(String),
    Text(String),
    Advice(String),
    Table(Table),
    Plot(Plot),
}

struct Table {
    /// How many columns at the left hold names. The rest hold figures.
    names: usize,
    /// The first is the header.
    rows: Vec<Vec<String>>,
}

impl Document {
    pub(crate) fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), blocks: Vec::new() }
    }

    pub(crate) fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub(crate) fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    pub(crate) fn advice(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Advice(text.into()));
    }

    /// The first `names` columns are aligned left and the rest right. With no rows, it adds nothing.
    pub(crate) fn table<const N: usize>(
        &mut self,
        names: usize,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> =
            [header.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect();
        if rows.len() > 1 {
            self.blocks.push(Block::Table(Table { names, rows }));
        }
    }

    /// Only a browser shows it.
    pub(crate) fn plot(&mut self, plot: Plot) {
        self.blocks.push(Block::Plot(plot));
    }
}
