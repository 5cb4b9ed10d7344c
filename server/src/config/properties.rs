//! A Java properties file, whose keys are taken out as they are understood.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow};
use java_properties::PropertiesIter;

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[derive(Debug)]
pub struct Properties {
    path: PathBuf,
    values: BTreeMap<String, String>,
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut values = BTreeMap::new();
        let parsed = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8).read_into(|key, value| {
            // The name of a Java system property works too.
            values.insert(key.trim().trim_start_matches("zookeeper.").to_owned(), value.trim().to_owned());
        });
        parsed.map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
        Ok(Self { path: path.into(), values })
    }

    /// One line that names the file, the key and the cause.
    pub fn error(&self, key: &str, cause: impl Display) -> Error {
        anyhow!("{}: {key}: {cause}", self.path.display())
    }

    /// For a cause that names its key itself.
    pub fn blame(&self, cause: Error) -> Error {
        anyhow!("{}: {cause:#}", self.path.display())
    }

    /// The error for a key that must be set.
    pub fn missing(&self, key: &str) -> Error {
        match self.values.keys().find(|other| other.eq_ignore_ascii_case(key)) {
            Some(other) => self.error(key, format!("is not set, and {other} is another key, since case matters")),
            None => self.error(key, "is not set"),
        }
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.values.remove(key).filter(|value| !value.is_empty())
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&mut self, key: &str, min: T, max: T) -> Result<Option<T>> {
        let Some(text) = self.text(key) else { return Ok(None) };
        let number = text.parse().ok().filter(|number| min <= *number && *number <= max);
        number.map(Some).ok_or_else(|| self.error(key, format!("{text:?} is not a whole number from {min} to {max}")))
    }

    /// For the keys that Java reads with `Integer.decode`, and that people write in hexadecimal.
    pub fn size(&mut self, key: &str, min: usize, max: usize) -> Result<Option<usize>> {
        if let Some(value) = self.values.get_mut(key)
            && let Some(Ok(number)) = value.to_lowercase().strip_prefix("0x").map(|hex| usize::from_str_radix(hex, 16))
        {
            *value = number.to_string();
        }
        self.number(key, min, max)
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        match self.text(key) {
            None => Ok(None),
            Some(text) => text
                .to_lowercase()
                .parse()
                .map(Some)
                .map_err(|_| self.error(key, format!("{text:?} is not true or false"))),
        }
    }

    /// Takes every key that `wanted` picks.
    pub fn take_all(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.values.extract_if(.., |key, _| wanted(key)).collect()
    }
}
