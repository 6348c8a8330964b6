//! A document for a terminal.

use super::{Block, Document, Table};

const LINE_WIDTH: usize = 100;

impl Document {
    pub(crate) fn to_text(&self) -> String {
        let blocks = self.blocks.iter().filter_map(|block| match block {
            Block::Heading(text) => Some(format!("== {} ==", printable(text))),
            Block::Text(text) | Block::Advice(text) => Some(wrapped(&printable(text))),
            Block::Table(table) => Some(aligned(table)),
            Block::Plot(_) => None,
        });
        [printable(&self.title)].into_iter().chain(blocks).collect::<Vec<_>>().join("\n\n")
    }
}

/// Spells out the characters that a terminal would obey, or that would reorder a line.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

fn wrapped(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_WIDTH => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

fn aligned(table: &Table) -> String {
    let rows: Vec<Vec<_>> =
        table.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            // A width in `format!` panics above 65,535, and a name from a file can be longer.
            let padding = " ".repeat(width - cell.chars().count());
            match column < table.names {
                true => format!("  {cell}{padding}"),
                false => format!("  {padding}{cell}"),
            }
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
