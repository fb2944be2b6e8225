//! What commands print. Text passes through here so that nothing from outside can drive the terminal.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::text::printable;

/// A label and its text.
pub type Line = [String; 2];

pub fn line(label: &str, text: impl Into<String>) -> Line {
    [label.into(), text.into()]
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` under `--json`, and otherwise the rows in aligned columns.
    pub fn show<const COLUMNS: usize>(
        self,
        value: &impl Serialize,
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) -> anyhow::Result<()> {
        if self.json {
            return Ok(print(&printable_json(&serde_json::to_string_pretty(value)?))?);
        }
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        Ok(print(&table.trim_fmt())?)
    }
}

/// Prints the node's own text. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// JSON escapes the ASCII controls only, and terminals obey others too.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && crate::text::is_unprintable(character) {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            safe.push(character);
        }
    }
    safe
}
