//! Printing. Names and data are other people's text, and must never steer a terminal or forge a line.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::Result;
use serde_json::Value;

use super::exit::Exit;

/// Controls, and the marks that break a line or turn its direction.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of plain text, with the rest as escapes.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut out, c| {
        if is_unsafe(c) {
            out.extend(c.escape_default())
        } else {
            out.push(c)
        }
        out
    })
}

pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Exit::Unread.because(cause),
        _ => anyhow::Error::new(cause).context("cannot write to standard output"),
    })
}

pub fn line(text: impl Display) -> Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

/// On one line. JSON itself escapes only the first 32 controls.
pub fn json(value: &Value) -> Result<()> {
    line(value.to_string().chars().fold(String::new(), |mut out, c| {
        let _ = if is_unsafe(c) { write!(out, "\\u{:04x}", u32::from(c)) } else { out.write_char(c) };
        out
    }))
}

/// For a person, on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        line(row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end())
    })
}

/// As one object, or as a name and a value on each line.
pub fn fields(fields: Vec<(&str, Value)>, as_json: bool) -> Result<()> {
    let bare = |value| match value {
        Value::String(text) => text,
        Value::Null => "-".into(),
        other => other.to_string(),
    };
    match as_json {
        true => json(&Value::from_iter(fields)),
        false => table(fields.into_iter().map(|(name, value)| [name.into(), bare(value)])),
    }
}

pub fn lines(lines: impl Iterator<Item = String>) -> Result<()> {
    bytes(lines.map(|line| line + "\n").collect::<String>().as_bytes())
}

/// Any bytes as plain text, which keeps its lines and tabs.
pub fn printable_lines(data: &[u8]) -> String {
    let mut out = String::new();
    for chunk in data.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) && !matches!(c, '\n' | '\t') { out.extend(c.escape_default()) } else { out.push(c) }
        }
        out.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    out
}
