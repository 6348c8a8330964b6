//! A document as one file that a browser shows with no script and no network.

use std::io;

use super::{Block, Document, Table, printable};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"#;
const STYLE: &str = include_str!("style.css");

impl Document {
    pub(crate) fn to_html(&self) -> io::Result<String> {
        let title = element("title", &self.title);
        let heading = element("h1", &self.title);
        let mut page =
            format!("{HEAD}{title}\n<style>\n{STYLE}</style>\n</head>\n<body>\n{heading}\n");
        for block in &self.blocks {
            page += &match block {
                Block::Heading(text) => element("h2", text),
                Block::Text(text) => element("p", text),
                Block::Advice(text) => element("aside", text),
                Block::Table(table) => tabulated(table),
                Block::Plot(plot) => {
                    let caption = element("figcaption", &plot.title);
                    format!("<figure>{caption}{}</figure>", plot.to_svg()?)
                }
            };
            page.push('\n');
        }
        Ok(page + "</body>\n</html>\n")
    }
}

/// The only way for a document's text into the page.
fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", html_escape::encode_text(&printable(text)))
}

fn tabulated(table: &Table) -> String {
    let rows = table.rows.iter().enumerate().map(|(number, row)| {
        let tag = |column| if column < table.names { "th" } else { "td" };
        let cells: String = row.iter().enumerate().map(|(n, cell)| element(tag(n), cell)).collect();
        match number {
            0 => format!("<thead><tr>{cells}</tr></thead>\n"),
            _ => format!("<tr>{cells}</tr>\n"),
        }
    });
    format!("<div class=\"table\"><table>\n{}</table></div>", rows.collect::<String>())
}
