//! A Java properties file, whose keys are taken out as they are read. What remains at the end was not understood.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::apache_keys::{self, PROPERTY_PREFIX, Source};
use crate::{Findings, syntax};

const INVISIBLE_CHARACTER: &str = "because a byte order mark or a no-break space stands beside the key";

/// Reads a text file as editors save it: in UTF-8, or in UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

/// The keys of one file that have not been read yet. Every getter removes its key, and treats an empty value as unset.
///
/// A getter reads a value as Apache reads that key's. If a bad value would stop Apache, or is ambiguous, the getter
/// records a refusal and returns `None`. Reading then goes on as if the key were not set, so that one pass finds every
/// fault of the file.
#[derive(Debug)]
pub struct Properties {
    path: PathBuf,
    entries: BTreeMap<String, Entry>,
    /// What findings call the keys that have come from elsewhere than the file.
    foreign_names: BTreeMap<String, String>,
    refused_keys: BTreeSet<String>,
    /// Whether to refuse a bad value even where Apache would go on without it.
    pub refuses_every_bad_value: bool,
    pub findings: Findings,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: String,
    pub in_apache: InApache,
}

/// What Apache makes of a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InApache {
    Same,
    /// Apache takes `zookeeper.KEY` for the system property `zookeeper.zookeeper.KEY`, which nothing reads.
    IgnoredForPrefix,
    /// Apache takes a byte order mark, or a no-break space, for a part of the key.
    IgnoredForInvisibleCharacter,
    /// Apache reads the bytes of UTF-8 as Latin-1, and gets this value.
    Garbled(String),
}

impl InApache {
    pub fn is_ignored(&self) -> bool {
        matches!(self, Self::IgnoredForPrefix | Self::IgnoredForInvisibleCharacter)
    }
}

impl Properties {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &syntax::read_file(path)?)
    }

    /// `path` only names the text in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let parse = |text: &str| syntax::parse(text).with_context(|| path.display().to_string());
        let pairs = parse(text.trim_start_matches(syntax::BYTE_ORDER_MARK))?;
        // Apache may fail on a comment that follows a byte order mark. It then sees no key at all.
        let seen_by_apache = BTreeMap::from_iter(parse(&syntax::as_latin1(text)).unwrap_or_default());
        let mut properties = Self {
            path: path.into(),
            entries: BTreeMap::new(),
            foreign_names: BTreeMap::new(),
            refused_keys: BTreeSet::new(),
            refuses_every_bad_value: false,
            findings: Findings::default(),
        };
        let mut values = BTreeMap::new();
        for (key, value) in pairs {
            let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
            if values.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
                properties.warn(&key, "is given different values, of which the last counts, as in Apache");
            }
        }
        for (key, value) in &values {
            let in_apache = match seen_by_apache.get(key) {
                Some(seen) if seen != value => InApache::Garbled(seen.clone()),
                None if key.is_ascii() => InApache::IgnoredForInvisibleCharacter,
                _ => InApache::Same,
            };
            let without_prefix = key.strip_prefix(PROPERTY_PREFIX);
            match without_prefix.filter(|key| apache_keys::source_of(key).is_some() || key.starts_with("zabra.")) {
                None if in_apache.is_ignored() && apache_keys::is_risky(key) => {
                    properties.warn(key, format!("is ignored, as in Apache, {INVISIBLE_CHARACTER}"));
                }
                None => properties.insert(key, value, in_apache),
                Some(short) if values.contains_key(short) || apache_keys::is_risky(short) => {
                    properties.warn(key, format!("is ignored, as in Apache. The key is {short}"));
                }
                Some(short) => properties.insert(short, value, InApache::IgnoredForPrefix),
            }
        }
        Ok(properties)
    }

    fn insert(&mut self, key: &str, value: &str, in_apache: InApache) {
        if in_apache.is_ignored() && apache_keys::is_loosening(key) && !apache_keys::is_default(key, value) {
            self.block_swap(
                key,
                "would let more through than Apache, which overlooks this line. Mend the key, or remove it",
            );
        }
        self.entries.insert(key.into(), Entry { value: value.into(), in_apache });
    }

    /// Sets a key as if the file had its line. Findings call the key `name`, in place of the file's name and the key.
    pub fn insert_foreign(&mut self, key: &str, value: &str, name: String) {
        self.insert(key, value, InApache::Same);
        self.foreign_names.insert(key.into(), name);
    }

    /// How a finding about a key begins.
    pub fn name_of(&self, key: &str) -> String {
        let in_file = || format!("{}: {}", self.path.display(), key.escape_debug());
        self.foreign_names.get(key).cloned().unwrap_or_else(in_file)
    }

    /// Records that the server must not start, in one line that names the file, the key and the cause.
    pub fn refuse(&mut self, key: &str, cause: impl Display) {
        self.refused_keys.insert(key.into());
        self.findings.refuse(format!("{}: {cause:#}", self.name_of(key)));
    }

    /// Records that a setting is honoured although it is unsafe, or does not do what its owner may think.
    pub fn warn(&mut self, key: &str, cause: impl Display) {
        self.findings.warn(format!("{}: {cause:#}", self.name_of(key)));
    }

    /// Records something that needs no action.
    pub fn note(&mut self, key: &str, cause: impl Display) {
        self.findings.note(format!("{}: {cause:#}", self.name_of(key)));
    }

    /// Records a fault with which a server starts, as Apache does, but which must stop a swap or a change.
    pub fn block_swap(&mut self, key: &str, cause: impl Display) {
        self.findings.block_swap(format!("{}: {cause:#}", self.name_of(key)));
    }

    /// Whether a key has been refused. What follows from the lack of its value is then no fault of its own.
    pub fn is_refused(&self, key: &str) -> bool {
        self.refused_keys.contains(key)
    }

    pub fn refused_keys(&self) -> impl Iterator<Item = &str> {
        self.refused_keys.iter().map(String::as_str)
    }

    /// Returns the value, or records the error as a refusal of `key`.
    pub fn value_or_refuse<T>(&mut self, key: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|cause| self.refuse(key, cause)).ok()
    }

    /// Says that a key is not set, and points out a key that differs only in case.
    pub fn describe_missing(&self, key: &str) -> String {
        match self.entries.keys().find(|other| other.eq_ignore_ascii_case(key)) {
            Some(other) => format!("is not set, and {other} is another key, since case matters"),
            None => "is not set".into(),
        }
    }

    pub fn refuse_missing(&mut self, key: &str) {
        if !self.is_refused(key) {
            self.refuse(key, self.describe_missing(key));
        }
    }

    /// Looks at a key without taking it.
    pub fn peek(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// Whether the file has a key that has not been taken yet, even with an empty value.
    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// The keys that have not been taken yet.
    pub fn keys(&self) -> Vec<String> {
        self.entries.keys().cloned().collect()
    }

    /// Takes a key that is going to be honoured, and warns if Apache reads its line otherwise.
    fn take(&mut self, key: &str) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        match entry.in_apache {
            InApache::Same => {}
            InApache::IgnoredForPrefix => {
                let advice = format!("Remove the line, or write {key} without the prefix");
                self.warn(&format!("{PROPERTY_PREFIX}{key}"), format!("Zabra obeys it and Apache does not. {advice}"));
            }
            InApache::IgnoredForInvisibleCharacter => {
                self.warn(key, format!("Zabra obeys it and Apache does not, {INVISIBLE_CHARACTER}"));
            }
            InApache::Garbled(_) => {
                self.warn(key, r"Zabra reads the value as UTF-8, and Apache as Latin-1. Both read \uXXXX escapes");
            }
        }
        Some(entry)
    }

    /// Takes a key that has no effect.
    pub fn discard(&mut self, key: &str) {
        self.entries.remove(key);
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.take(key).map(|entry| entry.value).filter(|value| !value.is_empty())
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

    /// A host name or an IP address to listen on. An IPv6 address may be in brackets.
    pub fn host(&mut self, key: &str) -> Option<String> {
        let host = self.take(key)?.value;
        if host.is_empty() {
            self.warn(key, "is empty, which means loopback, as in Apache. All addresses are 0.0.0.0");
            return Some("127.0.0.1".into());
        }
        let host = host.trim_matches(['[', ']']);
        // Java takes a zone behind any IPv6 address. The C library takes one only where it has a meaning.
        let has_idle_zone = |address: &str| address.parse::<Ipv6Addr>().is_ok_and(|ip| !ip.is_unicast_link_local());
        match host.split_once('%') {
            Some((address, _zone)) if has_idle_zone(address) => Some(address.to_owned()),
            _ => Some(host.to_owned()),
        }
    }

    /// A whole number from `min` to `max`, both included.
    pub fn number<T: FromStr + PartialOrd + Display>(&mut self, key: &str, min: T, max: T) -> Option<T> {
        let Entry { value: text, in_apache } = self.take(key).filter(|entry| !entry.value.is_empty())?;
        let decimal = text.parse::<i128>().ok();
        let whole = if is_system_property(key) { syntax::decode_number(&text).map(i128::from) } else { decimal };
        let number = whole.and_then(|whole| whole.to_string().parse().ok());
        let Some(number) = number.filter(|number| min <= *number && *number <= max) else {
            let is_bad_octal = decimal.is_some() && whole.is_none() && text.starts_with('0');
            let hint = if is_bad_octal { " (a leading 0 makes it octal)" } else { "" };
            self.reject(key, &in_apache, format!("{text:?} is not a whole number from {min} to {max}{hint}"));
            return None;
        };
        if decimal.is_some() && decimal != whole {
            self.warn(key, format!("{text:?} is {number}, as in Apache, because a leading 0 makes it octal"));
        }
        Some(number)
    }

    /// A [`Self::number`] of bytes.
    pub fn size(&mut self, key: &str, min: usize, max: usize) -> Option<usize> {
        self.number(key, min, max)
    }

    /// `true` or `false`, in any case. As in Apache, a system property with another value is mostly false.
    pub fn flag(&mut self, key: &str) -> Option<bool> {
        let Entry { value: text, in_apache } = self.take(key)?;
        let flag = text.to_lowercase().parse().ok();
        // This is the one switch that Apache compares with `false`, and it does so exactly. Any form of `false` closes
        // the port here, because a port that its owner believes to be closed is the greater harm.
        if key == "admin.enableServer" && text != "false" && flag != Some(true) {
            let is_off = !text.is_empty() && apache_keys::is_off(&text);
            let outcome = if is_off {
                "it counts as false, although Apache opens the port"
            } else {
                "it counts as true, as in Apache"
            };
            self.tolerate(key, format!("{text:?} is not exactly true or false"), outcome);
            return Some(!is_off);
        }
        if flag.is_some() {
            return flag;
        }
        // An empty value switches off a system property that is on by default.
        if text.is_empty() && !apache_keys::is_default(key, "true") {
            return None;
        }
        let fault = format!("{text:?} is not true or false");
        if apache_keys::is_off(&text) && key.starts_with("quorum.auth.") {
            return Some(false);
        }
        if !is_system_property(key) || in_apache.is_ignored() {
            self.reject(key, &in_apache, fault);
            return None;
        }
        if apache_keys::is_off(&text) {
            return Some(false);
        }
        if apache_keys::is_protection(key) {
            self.refuse(key, format!("{fault}. That is ambiguous: Apache reads it as false, and protects nothing"));
            return None;
        }
        self.tolerate(key, fault, "it counts as false, as in Apache");
        Some(false)
    }

    /// A [`Self::flag`] that is false by default.
    pub fn is_on(&mut self, key: &str) -> bool {
        self.flag(key).unwrap_or(false)
    }

    /// Drops a bad value, and refuses it if it would stop Apache too.
    fn reject(&mut self, key: &str, in_apache: &InApache, fault: String) {
        if is_system_property(key) || in_apache.is_ignored() {
            self.tolerate(key, fault, "the default applies");
        } else {
            self.refuse(key, fault);
        }
    }

    /// Records a bad value with which Apache starts.
    fn tolerate(&mut self, key: &str, fault: String, outcome: &str) {
        if self.refuses_every_bad_value {
            self.refuse(key, fault);
        } else {
            self.warn(key, format!("{fault}, so {outcome}"));
        }
    }

    /// Takes every key that `is_wanted` picks, with its value, even if that is empty.
    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        let wanted = self.keys().into_iter().filter(|key| is_wanted(key));
        wanted.filter_map(|key| self.take(&key).map(|entry| (key, entry.value))).collect()
    }

    /// Takes every key that is left.
    pub fn take_rest(&mut self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.entries).into_iter().map(|(key, entry)| (key, entry.value)).collect()
    }
}

fn is_system_property(key: &str) -> bool {
    matches!(apache_keys::source_of(key), Some(Source::FileOrOption | Source::Option))
}
