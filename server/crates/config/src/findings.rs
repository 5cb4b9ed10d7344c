//! What a look at a server's files has found. A start stops at a refusal, and `zabra check` prints every finding.

use std::fmt::Display;

use anyhow::{Result, bail};
use tracing::{info, warn};

/// How much a finding matters, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing needs to be done, as for a key that only tunes Java.
    Note,
    /// The server starts, but its owner should know, as for a setting that is unsafe.
    Warning,
    /// The server starts, since it may be needed and the fault can be mended while it runs. But a swap or a change that
    /// is still to be made must wait: see [`Findings::refuse_blockers`].
    Blocker,
    /// The server does not start, or must not take the place of an Apache server as things are.
    Refusal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// One line that names the file, the key if there is one, and the cause. It holds no secret.
    pub message: String,
}

/// Findings in the order in which they were made, each once.
#[derive(Debug, Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn note(&mut self, message: impl Display) {
        self.add(Finding { severity: Severity::Note, message: format!("{message:#}") });
    }

    pub fn warn(&mut self, message: impl Display) {
        self.add(Finding { severity: Severity::Warning, message: format!("{message:#}") });
    }

    pub fn block_swap(&mut self, message: impl Display) {
        self.add(Finding { severity: Severity::Blocker, message: format!("{message:#}") });
    }

    /// For files on which no server runs yet: turns every blocker into a refusal.
    pub fn refuse_blockers(&mut self) {
        for finding in self.0.iter_mut().filter(|finding| finding.severity == Severity::Blocker) {
            finding.severity = Severity::Refusal;
        }
    }

    pub fn refuse(&mut self, message: impl Display) {
        self.add(Finding { severity: Severity::Refusal, message: format!("{message:#}") });
    }

    /// Returns the value, or records the error as a refusal so that the caller can go on looking.
    pub fn value_or_refuse<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|cause| self.refuse(cause)).ok()
    }

    pub fn add(&mut self, finding: Finding) {
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    pub fn append(&mut self, others: Self) {
        for finding in others.0 {
            self.add(finding);
        }
    }

    /// Takes back the findings that `is_void` picks by their messages.
    pub(crate) fn withdraw(&mut self, is_void: impl Fn(&str) -> bool) {
        self.0.retain(|finding| !is_void(&finding.message));
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.messages(severity).count()
    }

    /// The messages of one severity.
    pub fn messages(&self, severity: Severity) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |finding| finding.severity == severity).map(|finding| &*finding.message)
    }

    /// Fails with the first refusal, if there is one.
    pub fn first_refusal(&self) -> Result<()> {
        match self.messages(Severity::Refusal).next() {
            Some(refusal) => bail!("{refusal}"),
            None => Ok(()),
        }
    }

    /// Fails with the first refusal, if there is one. Otherwise it logs the notes and the warnings.
    pub fn log_or_fail(self) -> Result<()> {
        self.first_refusal()?;
        for note in self.messages(Severity::Note) {
            info!("{note}");
        }
        for warning in self.messages(Severity::Warning).chain(self.messages(Severity::Blocker)) {
            warn!("{warning}");
        }
        Ok(())
    }
}
