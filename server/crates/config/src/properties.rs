//! A Java properties file, whose keys are taken out as they are read. What remains at the end was not understood.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use java_properties::PropertiesIter;

use crate::Findings;

/// Reads a text file as editors save it: in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

/// The keys of one file that have not been read yet. Every getter removes its key, and treats an empty value as unset.
///
/// A getter that meets a bad value records a refusal and returns `None`. Reading then goes on as if the key were not
/// set, so that one pass finds every fault of the file.
#[derive(Debug)]
pub struct Properties {
    path: PathBuf,
    values: BTreeMap<String, String>,
    pub findings: Findings,
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path)?)
    }

    /// `path` only names the text in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut values = BTreeMap::new();
        let parsed = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8).read_into(|key, value| {
            // Apache's Java system properties have this prefix. A key works with the prefix or without.
            let key = key.trim().trim_start_matches("zookeeper.");
            values.insert(key.to_owned(), value.trim().to_owned());
        });
        parsed.map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
        Ok(Self { path: path.into(), values, findings: Findings::default() })
    }

    /// Records that the server must not start, in one line that names the file, the key and the cause.
    pub fn refuse(&mut self, key: &str, cause: impl Display) {
        self.findings.refuse(format!("{}: {key}: {cause:#}", self.path.display()));
    }

    /// Records that a setting is honoured although it is unsafe, or does not do what its owner may think.
    pub fn warn(&mut self, key: &str, cause: impl Display) {
        self.findings.warn(format!("{}: {key}: {cause:#}", self.path.display()));
    }

    /// Returns the value, or records the error as a refusal of `key`.
    pub fn value_or_refuse<T>(&mut self, key: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|cause| self.refuse(key, cause)).ok()
    }

    /// Says that a key is not set, and points out a key that differs only in case.
    pub fn describe_missing(&self, key: &str) -> String {
        match self.values.keys().find(|other| other.eq_ignore_ascii_case(key)) {
            Some(other) => format!("is not set, and {other} is another key, since case matters"),
            None => "is not set".into(),
        }
    }

    pub fn refuse_missing(&mut self, key: &str) {
        self.refuse(key, self.describe_missing(key));
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.values.remove(key).filter(|value| !value.is_empty())
    }

    pub fn required_text(&mut self, key: &str) -> Option<String> {
        let text = self.text(key);
        if text.is_none() {
            self.refuse_missing(key);
        }
        text
    }

    pub fn lowercase_text(&mut self, key: &str) -> Option<String> {
        self.text(key).map(|text| text.to_lowercase())
    }

    /// A host name or an IP address. An IPv6 address may be in brackets.
    pub fn host(&mut self, key: &str) -> Option<String> {
        self.text(key).map(|host| host.trim_matches(['[', ']']).to_owned())
    }

    /// A whole number from `min` to `max`, both included.
    pub fn number<T: FromStr + PartialOrd + Display>(&mut self, key: &str, min: T, max: T) -> Option<T> {
        let text = self.text(key)?;
        let number = text.parse().ok().filter(|number| min <= *number && *number <= max);
        if number.is_none() {
            self.refuse(key, format!("{text:?} is not a whole number from {min} to {max}"));
        }
        number
    }

    /// Like [`Self::number`], for the keys that Java reads with `Integer.decode` and that people write in hexadecimal.
    pub fn size(&mut self, key: &str, min: usize, max: usize) -> Option<usize> {
        if let Some(value) = self.values.get_mut(key)
            && let Some(digits) = value.to_lowercase().strip_prefix("0x")
            && let Ok(number) = usize::from_str_radix(digits, 16)
        {
            *value = number.to_string();
        }
        self.number(key, min, max)
    }

    /// `true` or `false`, in any case.
    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let text = self.text(key)?;
        let flag = text.to_lowercase().parse().ok();
        if flag.is_none() {
            self.refuse(key, format!("{text:?} is not true or false"));
        }
        flag
    }

    /// A [`Self::flag`] that is false by default.
    pub fn is_on(&mut self, key: &str) -> bool {
        self.flag(key).unwrap_or(false)
    }

    /// Takes every key that `is_wanted` picks, with its value, even if that is empty.
    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        self.values.extract_if(.., |key, _| is_wanted(key)).collect()
    }

    /// Takes every key that is left.
    pub fn take_rest(&mut self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.values)
    }
}
