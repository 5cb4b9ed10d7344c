//! `zabra inspect`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};
use zabra_storage::copy_backup;
use zabra_tree::Tree;

use super::exit::Exit;
use super::progress::Progress;
use super::{output, target};
use crate::history::{History, read_backup};
use crate::volume::{HISTORY, Label};

type Fields = Vec<(&'static str, Value)>;

#[derive(Args)]
pub struct Inspect {
    /// A dataDir, or a backup [default: the directories in zoo.cfg]
    path: Option<PathBuf>,
    /// The dataLogDir, where that is another directory
    #[arg(long, requires = "path", value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    local: target::Local,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let progress = Progress::start("reading", "bytes");
        let fields = match &self.path {
            Some(path) if path.is_file() => of_backup(path, &progress),
            Some(path) => of_directory(path, self.logs.as_ref().unwrap_or(path)),
            None => self.local.config().and_then(|config| of_directory(&config.data_dir, &config.log_dir)),
        };
        drop(progress);
        output::fields(fields.map_err(Exit::if_damage)?, self.json)
    }
}

fn of_backup(path: &Path, progress: &Progress) -> Result<Fields> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(of_tree(&read_backup(path, copy_backup(progress.reading(file), io::sink())?)?))
}

fn of_directory(data: &Path, logs: &Path) -> Result<Fields> {
    let [snapshots, logs] =
        [data, logs].map(|path| if path.ends_with(HISTORY) { path.into() } else { path.join(HISTORY) });
    let (history, label) = (History::read(&snapshots, &logs)?, Label::read(&snapshots)?);
    if !history.matches_digests {
        return Err(Exit::Damaged.because("the history is damaged, and a server would not serve it"));
    }
    let voters = history.membership.map(|membership| Vec::from_iter(membership.voters().map(|id| id.0)));
    let mut fields = of_tree(&history.tree);
    fields.extend([
        ("snapshot", json!(history.snapshot.map(|zxid| zxid.to_string()))),
        ("transactionsSince", json!(history.transactions)),
        ("currentEpoch", json!(history.current_epoch.0)),
        ("acceptedEpoch", json!(history.accepted_epoch.0)),
        ("recovering", json!(history.recovering)),
        ("voters", json!(voters)),
        ("volumeId", json!(label.as_ref().map(|label| &label.volume_id))),
        ("ensembleId", json!(label.and_then(|label| label.ensemble_id))),
    ]);
    Ok(fields)
}

fn of_tree(tree: &Tree) -> Fields {
    vec![
        ("zxid", json!(tree.zxid().to_string())),
        ("nodes", json!(tree.node_count())),
        ("bytes", json!(tree.data_size())),
        ("ephemerals", json!(tree.ephemeral_count())),
        ("sessions", json!(tree.sessions().len())),
        ("digest", json!(format!("{:#x}", tree.digest()))),
    ]
}
