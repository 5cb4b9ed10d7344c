//! The archive. Nothing gets into it without passing the [`Redactor`].

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use k8s_openapi::jiff::Timestamp;
use tempfile::NamedTempFile;
use zabra_api::names::Names;

use super::Manifests;
use super::redact::Redactor;

const MISSING_FILE: &str = "missing.json";

pub struct Bundle {
    /// The draft is private, and is removed unless the bundle is finished.
    archive: tar::Builder<GzEncoder<NamedTempFile>>,
    /// The directory that holds every entry.
    title: String,
    redactor: Redactor,
    /// Why each entry that could not be read is absent.
    missing: BTreeMap<String, String>,
}

impl Bundle {
    /// Starts a draft beside `file`, with the manifests as its first entries.
    pub fn create(file: &Path, title: &str, names: &Names, manifests: Manifests) -> Result<Self> {
        let mut redactor = Redactor::new(names);
        let mut redacted = Vec::new();
        for (name, objects) in manifests {
            let mut objects = objects.and_then(|objects| Ok(serde_json::to_value(objects)?));
            if let Ok(objects) = &mut objects {
                redactor.redact(objects);
            }
            redacted.push((name, objects));
        }

        let directory = std::path::absolute(file)?.parent().context("the archive needs a file's name")?.to_owned();
        let draft = NamedTempFile::new_in(&directory).with_context(|| format!("cannot write {}", file.display()))?;
        let archive = tar::Builder::new(GzEncoder::new(draft, Compression::fast()));
        let mut bundle = Self { archive, title: title.into(), redactor, missing: BTreeMap::new() };
        for (name, objects) in redacted {
            let json = objects.and_then(|mut objects| {
                bundle.redactor.scrub_strings(&mut objects);
                Ok(serde_json::to_string_pretty(&objects)?)
            });
            bundle.add_scrubbed(&format!("{name}.json"), json)?;
        }
        Ok(bundle)
    }

    /// Adds an entry, or notes why it could not be read.
    pub fn add(&mut self, name: &str, content: Result<Vec<u8>>) -> Result<()> {
        let text = content.map(|bytes| self.redactor.scrub(&String::from_utf8_lossy(&bytes)));
        self.add_scrubbed(name, text)
    }

    fn add_scrubbed(&mut self, name: &str, content: Result<String>) -> Result<()> {
        let text = match content {
            Ok(text) => text,
            Err(error) => {
                self.missing.insert(name.into(), self.redactor.scrub(&format!("{error:#}")));
                return Ok(());
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        let path = format!("{}/{name}", self.title);
        self.archive.append_data(&mut header, path, text.as_bytes()).context("cannot write the archive")
    }

    /// Gives the archive its name. Returns the entries that are missing, with the reason for each.
    pub fn finish(mut self, file: &Path) -> Result<BTreeMap<String, String>> {
        self.add_scrubbed(MISSING_FILE, Ok(serde_json::to_string_pretty(&self.missing)?))?;
        let save = || -> Result<()> {
            self.archive.into_inner()?.finish()?.persist_noclobber(file)?;
            Ok(())
        };
        save().with_context(|| format!("cannot write {}", file.display()))?;
        Ok(self.missing)
    }
}
