//! Printing. Names and data are other people's text, and must never steer a terminal or forge a line.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use serde_json::Value;

use super::exit::Exit;

/// Named values, in the order in which a table shows them.
pub type Fields = Vec<(&'static str, Value)>;

#[derive(Args)]
pub struct FormatArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl FormatArgs {
    /// Prints one JSON object, or a name and a value on each line.
    pub fn print_fields(&self, fields: Fields) -> Result<()> {
        if self.json {
            return json(&Value::from_iter(fields));
        }
        let as_cell = |value| match value {
            Value::String(text) => text,
            Value::Null => "-".into(),
            other => other.to_string(),
        };
        table(fields.into_iter().map(|(name, value)| [name.into(), as_cell(value)]))
    }
}

/// Control characters, and the Unicode marks that break a line or turn the direction of text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn push_printable(out: &mut String, c: char) {
    if is_unsafe(c) {
        out.extend(c.escape_default());
    } else {
        out.push(c);
    }
}

/// Returns `text` as one line, with every unsafe character as an escape.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        push_printable(&mut out, c);
    }
    out
}

/// Like [`printable`], but keeps line ends and tabs, and also escapes bytes that are not UTF-8.
pub fn printable_lines(data: &[u8]) -> String {
    let mut out = String::new();
    for chunk in data.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\n' | '\t' => out.push(c),
                _ => push_printable(&mut out, c),
            }
        }
        out.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    out
}

/// Writes to standard output. Every other function that prints a result goes through this function.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Exit::OutputClosed.because(cause),
        _ => anyhow::Error::new(cause).context("cannot write to standard output"),
    })
}

pub fn line(text: impl Display) -> Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

/// Prints many lines with one write.
pub fn lines(lines: impl Iterator<Item = String>) -> Result<()> {
    bytes(lines.map(|line| line + "\n").collect::<String>().as_bytes())
}

/// Prints a value on one line. JSON itself escapes only the first 32 control characters, so the rest are escaped here.
pub fn json(value: &Value) -> Result<()> {
    let mut out = String::new();
    for c in value.to_string().chars() {
        if is_unsafe(c) {
            out += &format!("\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    line(out)
}

/// A value for a table, or a dash if there is none.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn list_cell(values: &[String]) -> String {
    if values.is_empty() { "-".into() } else { values.join(" ") }
}

/// A number of bytes, as one word such as `1.5MiB`.
pub fn size(bytes: u64) -> String {
    for (unit, shift) in [("GiB", 30), ("MiB", 20), ("KiB", 10)] {
        if bytes >> shift > 0 {
            return format!("{:.1}{unit}", bytes as f64 / f64::from(1 << shift));
        }
    }
    format!("{bytes}B")
}

/// Prints rows in aligned columns.
pub fn table<const COLUMNS: usize>(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width_of);
    for row in &rows {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        line(padded.trim_end())?;
    }
    Ok(())
}

/// Prints a line for a person, on standard error. A line that cannot be written is lost, and the command goes on.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
