//! `zabra check`: whether Zabra can take the place of an Apache server.
//!
//! The rules for zoo.cfg, the stores and the data are those of `zabra serve`. This command adds what a start cannot
//! see, or sees too late: Apache's Java options, and the addresses. It only reads, so Apache may be running.

mod addresses;
mod apache_process;
mod java_options;
mod settings;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use zabra_config::{Config, Examined, Findings, Severity};

use self::apache_process::ApacheProcess;
use super::exit::Exit;
use super::output::{self, FormatArgs};
use crate::net::Transports;
use crate::process::apache_logs;
use crate::{data, zoo_cfg};

/// The severities in the order in which they are printed, with their names.
const SEVERITIES: [(Severity, &str); 3] =
    [(Severity::Note, "note"), (Severity::Warning, "warning"), (Severity::Refusal, "error")];

#[derive(Args)]
pub struct Check {
    /// The server's configuration file
    zoo_cfg: PathBuf,
    /// Apache's Java options, beside those that are found in its process, or else in JVMFLAGS, SERVER_JVMFLAGS,
    /// java.env and zookeeper-env.sh
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    java_options: Vec<String>,
    /// Also print the settings that Zabra would run with
    #[arg(long)]
    settings: bool,
    #[arg(long, env = "ZABRA_ORDINAL", hide = true)]
    ordinal: Option<u32>,
    #[command(flatten)]
    format: FormatArgs,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let mut findings = Findings::default();
        let apache = ApacheProcess::running_on(&self.zoo_cfg);
        let found = java_options::find(&self.zoo_cfg, apache.as_ref(), &self.java_options, &mut findings);
        let apaches_directory = apache.as_ref().and_then(ApacheProcess::other_directory);
        let zoo_cfg = match &apaches_directory {
            Some(directory) => enter(directory, &self.zoo_cfg)?,
            None => self.zoo_cfg.clone(),
        };
        let host = zoo_cfg::this_host(self.ordinal);
        let Examined { config, findings: of_file, knows_its_place } =
            zabra_config::examine_with(Some(&zoo_cfg), host, Some(&found.options))?;
        findings.append(of_file);
        Transports::load(&config, &mut findings);
        if let Some(apache) = &apache {
            compare_users(apache, &mut findings);
        }
        if let Some(directory) = &apaches_directory {
            report_directory(directory, &config, &mut findings);
        }
        if knows_its_place {
            addresses::examine(&config, &mut findings);
            compare_logs(apache.as_ref(), &config, &mut findings);
            data::examine(&config, &mut findings);
            warn_of_outage(&config, &mut findings);
        }

        findings.refuse_blockers();
        let errors = findings.count(Severity::Refusal);
        // With an error, some of the settings are stand-ins.
        let settings = (errors == 0).then(|| settings::in_force(&config));
        if self.format.json {
            print_json(&findings, &found.origins, settings)?;
        } else {
            if let Some(settings) = settings.filter(|_| self.settings) {
                self.format.print_fields(settings)?;
                output::line("")?;
            }
            print_text(&findings, &found.origins)?;
        }
        if errors > 0 {
            return Err(Exit::Conflict.because(format!("this server cannot be swapped yet: {}", tally(&findings))));
        }
        Ok(())
    }
}

/// Makes relative paths mean what they mean to Apache. Returns a path of zoo.cfg that is still good afterwards.
fn enter(directory: &Path, zoo_cfg: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(zoo_cfg)?;
    std::env::set_current_dir(directory).with_context(|| format!("cannot enter {}", directory.display()))?;
    Ok(absolute)
}

fn report_directory(directory: &Path, config: &Config, findings: &mut Findings) {
    let shown = directory.read_link().unwrap_or(directory.into());
    let fact = format!("relative paths have been taken from {}, where Apache runs", shown.display());
    if config.data_dir.is_relative() || config.log_dir.is_relative() {
        findings.warn(format!("{fact}. Start Zabra there too, or it will not find the data"));
    } else {
        findings.note(fact);
    }
}

/// That a file can be read shows nothing for another user. For root, the look at the data has a warning of its own.
fn compare_users(apache: &ApacheProcess, findings: &mut Findings) {
    let (own, apaches) = (rustix::process::geteuid().as_raw(), apache.user);
    if own != apaches && own != 0 {
        let name = apache.name();
        findings.warn(format!("{name} runs as user {apaches}, and this check as {own}. Check and serve as {apaches}"));
    }
}

/// Apache read its zoo.cfg when it started. The file may have been edited or copied since.
fn compare_logs(apache: Option<&ApacheProcess>, config: &Config, findings: &mut Findings) {
    let directory = config.log_dir.join("version-2");
    for log in apache_logs::all() {
        let (pid, path) = (log.pid, log.path.display());
        match apache {
            Some(apache) if apache.pid == pid && !log.is_in(&directory) => findings.refuse(format!(
                "Apache's process {pid} is writing {path}, and this file would have the log in {}",
                directory.display()
            )),
            None if log.is_in(&directory) => findings.warn(format!(
                "Apache's process {pid} is writing {path}, but was not started on this file, so its -D options have not \
                 been compared. Check the zoo.cfg that it runs on"
            )),
            _ => {}
        }
    }
}

fn warn_of_outage(config: &Config, findings: &mut Findings) {
    let zab = &config.replica.zab;
    if zab.seed.is_voter(zab.id) && zab.seed.voters().count() < 3 {
        findings.warn("there are fewer than three voters, so no client is served during the swap");
    }
}

fn print_text(findings: &Findings, origins: &[String]) -> Result<()> {
    if !origins.is_empty() {
        output::line(output::printable(&format!("Apache's Java options are from: {}", origins.join(", "))))?;
    }
    for (severity, name) in SEVERITIES {
        output::lines(findings.messages(severity).map(|message| format!("{name}: {}", output::printable(message))))?;
    }
    if findings.count(Severity::Refusal) == 0 {
        output::line(format!("This server can be swapped: {}.", tally(findings)))?;
    }
    Ok(())
}

fn print_json(findings: &Findings, origins: &[String], settings: Option<output::Fields>) -> Result<()> {
    let messages = |severity| findings.messages(severity).collect::<Vec<_>>();
    output::json(&json!({
        "canSwap": findings.count(Severity::Refusal) == 0,
        "errors": messages(Severity::Refusal),
        "warnings": messages(Severity::Warning),
        "notes": messages(Severity::Note),
        "javaOptionsFrom": origins,
        "settings": settings.map(Value::from_iter),
    }))
}

fn tally(findings: &Findings) -> String {
    let counted = |severity, noun| match findings.count(severity) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    };
    format!("{}, {}", counted(Severity::Refusal, "error"), counted(Severity::Warning, "warning"))
}
