//! `zabra inspect`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;
use zabra_storage::copy_backup;
use zabra_tree::Tree;
use zabra_wire::Zxid;

use super::exit::{Exit, mark_damage};
use super::output::{Fields, FormatArgs};
use super::progress::Progress;
use super::target::ConfigArgs;
use crate::data::offline::{read_backup, read_history};
use crate::data::{HISTORY_DIRECTORY, Label};

#[derive(Args)]
pub struct Inspect {
    /// A dataDir, or a backup file [default: the directories in zoo.cfg]
    path: Option<PathBuf>,
    /// The dataLogDir, if that is not the dataDir
    #[arg(long, requires = "path", value_name = "DIR")]
    logs: Option<PathBuf>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    local: ConfigArgs,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let fields = self.describe().map_err(mark_damage)?;
        self.format.print_fields(fields)
    }

    fn describe(&self) -> Result<Fields> {
        let progress = Progress::start("reading", "bytes");
        match &self.path {
            Some(path) if path.is_file() => Ok(describe_tree(&tree_of_backup(path, &progress)?)),
            Some(path) => describe_directory(path, self.logs.as_ref().unwrap_or(path)),
            None => {
                let config = self.local.load()?;
                describe_directory(&config.data_dir, &config.log_dir)
            }
        }
    }
}

/// Makes every check of a backup that a restore would make, and returns the backup's zxid.
pub fn check_backup(path: &Path) -> Result<Zxid> {
    let progress = Progress::start("checking the backup", "bytes");
    Ok(tree_of_backup(path, &progress).map_err(mark_damage)?.zxid())
}

fn tree_of_backup(path: &Path, progress: &Progress) -> Result<Tree> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let summary = copy_backup(progress.counting(file), io::sink())?;
    read_backup(path, summary)
}

fn describe_directory(data_dir: &Path, log_dir: &Path) -> Result<Fields> {
    let snapshots = history_directory(data_dir);
    let history = read_history(&snapshots, &history_directory(log_dir))?;
    let label = Label::read(&snapshots)?;
    if !history.matches_digests {
        return Err(Exit::Damaged.because("the history is damaged, and a server would not serve it"));
    }
    let voters = history.membership.map(|membership| Vec::from_iter(membership.voters().map(|id| id.0)));
    let mut fields = describe_tree(&history.tree);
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

/// People name either `version-2` or the directory above it.
fn history_directory(path: &Path) -> PathBuf {
    if path.ends_with(HISTORY_DIRECTORY) { path.into() } else { path.join(HISTORY_DIRECTORY) }
}

fn describe_tree(tree: &Tree) -> Fields {
    vec![
        ("zxid", json!(tree.zxid().to_string())),
        ("nodes", json!(tree.node_count())),
        ("bytes", json!(tree.data_size())),
        ("ephemerals", json!(tree.ephemeral_count())),
        ("sessions", json!(tree.sessions().len())),
        ("digest", json!(format!("{:#x}", tree.digest()))),
    ]
}
