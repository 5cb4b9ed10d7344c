//! The syntax of a Java properties file, and of Java's numbers.
//!
//! This follows `java.util.Properties::load` exactly, which the crates for this format do not: they fail on a Windows
//! path in a comment and on a surrogate pair, and lose a last line that ends in a backslash.

use std::path::Path;

use anyhow::{Context, Result, bail};

/// What separates a key from its value, besides `=` and `:`.
const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reads a properties file in UTF-8, in Latin-1 as Java does, or in UTF-16 with a byte order mark.
///
/// A Latin-1 letter becomes a `\u` escape. So the text means the same to Java if it is written back in UTF-8.
pub fn read_file(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    if let Some((encoding, _length)) = encoding_rs::Encoding::for_bom(&bytes)
        && encoding != encoding_rs::UTF_8
    {
        return Ok(encoding.decode_with_bom_removal(&bytes).0.into_owned());
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            if !ends_in_open_escape(&text) {
                text.push('\\');
            }
            text += &format!("u{byte:04x}");
        }
    }
    Ok(text)
}

/// The text as Java sees it, for which each byte of the file is one character.
pub fn as_latin1(text: &str) -> String {
    text.bytes().map(char::from).collect()
}

/// Returns the keys and their values in the order of the file, trimmed as Apache trims them.
pub fn parse(text: &str) -> Result<Vec<(String, String)>> {
    let text = text.replace("\r\n", "\n");
    let mut pairs = Vec::new();
    let mut joined = String::new();
    // The empty line at the end completes a last line that asks to be continued.
    for (index, line) in text.split(['\n', '\r']).chain([""]).enumerate() {
        let line = line.trim_start_matches(BLANKS);
        if joined.is_empty() && line.starts_with(['#', '!']) {
            continue;
        }
        joined += line;
        if ends_in_open_escape(line) {
            joined.pop();
        } else if !joined.is_empty() {
            pairs.push(parse_line(&joined).with_context(|| format!("line {}", index + 1))?);
            joined.clear();
        }
    }
    Ok(pairs)
}

fn ends_in_open_escape(text: &str) -> bool {
    let backslashes = text.len() - text.trim_end_matches('\\').len();
    !backslashes.is_multiple_of(2)
}

fn parse_line(line: &str) -> Result<(String, String)> {
    let mut is_escaped = false;
    let ends_key = |c: char| {
        let is_separator = !is_escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        is_separator
    };
    let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    let trimmed = |text: String| text.trim_matches(|c| c <= ' ').to_owned();
    Ok((trimmed(unescape(key)?), trimmed(unescape(value)?)))
}

fn unescape(text: &str) -> Result<String> {
    // An escape gives one unit of UTF-16, and some characters take two.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let meant = match c {
            '\\' => match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    let digits: String = chars.by_ref().take(4).filter(char::is_ascii_hexdigit).collect();
                    if digits.len() != 4 {
                        bail!(r"\u needs four hexadecimal digits, and a backslash is written \\");
                    }
                    units.push(u16::from_str_radix(&digits, 16)?);
                    continue;
                }
                Some(other) => other,
                None => break,
            },
            plain => plain,
        };
        units.extend_from_slice(meant.encode_utf16(&mut [0; 2]));
    }
    Ok(String::from_utf16_lossy(&units))
}

/// Writes a value so that both Apache and Zabra read it back as it is.
pub fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for unit in value.encode_utf16() {
        match u8::try_from(unit) {
            Ok(b'\\') => escaped += r"\\",
            Ok(byte @ b' '..=b'~') => escaped.push(byte.into()),
            _ => escaped += &format!("\\u{unit:04x}"),
        }
    }
    escaped
}

/// Java's `Long.decode`: a number is hexadecimal after `0x` or `#`, and octal after `0`.
pub fn decode_number(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let hexadecimal = ["0x", "0X", "#"].iter().find_map(|prefix| unsigned.strip_prefix(prefix));
    let (digits, radix) = match hexadecimal {
        Some(digits) => (digits, 16),
        None if unsigned.starts_with('0') => (unsigned, 8),
        None => (unsigned, 10),
    };
    if digits.starts_with(['-', '+']) {
        return None;
    }
    i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_split_and_unescaped_as_by_java() {
        for (text, key, value) in [
            ("# C:\\users\\zk\na=b", "a", "b"),
            ("! note \\\ra : b\r\n", "a", "b"),
            ("a=b\\", "a", "b"),
            ("a=b\\\r\n   #c\\\n\n", "a", "b#c"),
            ("a\\:\\ b\t= =c\\\\", "a: b", "=c\\"),
            ("a b:c", "a", "b:c"),
            ("a=\\ud83d\\ude00\\z\\t", "a", "\u{1f600}z"),
            ("a", "a", ""),
        ] {
            assert_eq!(parse(text).unwrap(), [(key.into(), value.into())], "{text:?}");
        }
        assert!(format!("{:#}", parse("\na=C:\\users").unwrap_err()).starts_with("line 2: \\u needs"));
    }

    #[test]
    fn an_escaped_value_is_ascii_and_reads_back() {
        let value = "C:\\users\n\u{e9}\u{1f600} #=";
        assert!(escape(value).is_ascii());
        assert_eq!(parse(&format!("a={}", escape(value))).unwrap()[0].1, value);
    }

    #[test]
    fn numbers_are_decoded_as_by_java() {
        let good = ["0", "+10", "010", "0x10", "-0XfF", "#10"].map(decode_number);
        assert_eq!(good, [0, 10, 8, 16, -255, 16].map(Some));
        assert_eq!(["", "08", "0x", "0x-1", "--1", "1k", "1_000"].map(decode_number), [None; 7]);
    }
}
