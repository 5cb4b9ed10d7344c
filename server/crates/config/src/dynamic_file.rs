//! Writes Apache's record of the membership: `zoo.cfg.dynamic.VERSION`, and the line of zoo.cfg that names that file.
//!
//! Zabra's own record is in the data directory. These files are kept up to date so that Apache can take over again.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use zabra_wire::{Address, Member, Membership};

use crate::properties::Properties;
use crate::syntax;

/// Writes `membership` to a dynamic file, and points zoo.cfg to that file. The first call keeps the original as
/// `zoo.cfg.bak`. `own` is this server's line in `membership`, and `listed_client` is the client address in the line
/// that it replaces.
pub fn record_membership(
    zoo_cfg: &Path,
    membership: &Membership,
    own: &Member,
    listed_client: Option<&Address>,
) -> Result<()> {
    let absolute = std::path::absolute(zoo_cfg)?;
    let dynamic_file = absolute.with_added_extension(format!("dynamic.{:x}", membership.version.0));
    let backup = absolute.with_added_extension("bak");
    let text = syntax::read_file(zoo_cfg)?;
    // Apache's file has no line end behind its last line.
    replace_file(&dynamic_file, membership.lines().trim_end(), zoo_cfg)?;
    if !backup.exists() {
        replace_file(&backup, &text, zoo_cfg)?;
    }
    // If zoo.cfg is a symbolic link, the link stays and its target is replaced.
    let target = fs::canonicalize(zoo_cfg)?;
    replace_file(&target, &pointing_to(&dynamic_file, &text, membership, own, listed_client)?, zoo_cfg)
}

/// Where Apache keeps the membership of a reconfig that has not finished.
pub(crate) fn proposal_file(zoo_cfg: &Path) -> PathBuf {
    zoo_cfg.with_added_extension("dynamic.next")
}

/// Removes Apache's record of an unfinished reconfig, once a leader has settled it. At a later start, either kind of
/// server would take the reconfig up as if it were still pending.
pub fn remove_proposal(zoo_cfg: &Path) -> Result<()> {
    let path = std::path::absolute(proposal_file(zoo_cfg))?;
    let remove = || {
        fs::remove_file(&path)?;
        File::open(path.parent().unwrap_or(&path))?.sync_all()
    };
    remove().with_context(|| format!("cannot remove {}", path.display()))
}

/// Returns the text of zoo.cfg with the dynamic file in place of the members. Other lines stay as they were typed.
fn pointing_to(
    dynamic_file: &Path,
    text: &str,
    membership: &Membership,
    own: &Member,
    listed_client: Option<&Address>,
) -> Result<String> {
    // By default, a server with one member listed starts standalone, and would forget the ensemble.
    let has_one_voter = membership.members.keys().filter(|id| membership.is_participant(**id)).count() == 1;
    // A new line without a client address must not leave the server without a client port at its next start.
    let client_to_keep = if own.client.is_none() { listed_client } else { None };
    let is_superseded = |key: &str| match key {
        "dynamicConfigFile" | "peerType" => true,
        "standaloneEnabled" => has_one_voter,
        "clientPort" | "clientPortAddress" => own.client.is_some() || client_to_keep.is_some(),
        _ => Membership::has_key(key),
    };
    let mut edited = String::new();
    for line in logical_lines(text) {
        let settings = Properties::parse(dynamic_file, &line)?.take_rest();
        if !settings.iter().any(|(key, _)| is_superseded(key)) {
            edited += &line;
        }
    }
    if let Some(Address { host, port }) = client_to_keep {
        edited += &format!("clientPortAddress={host}\nclientPort={port}\n");
    }
    if has_one_voter {
        edited += "standaloneEnabled=false\n";
    }
    let escaped_path = dynamic_file.display().to_string().replace('\\', r"\\");
    edited += &format!("dynamicConfigFile={escaped_path}\n");
    Ok(edited)
}

/// Splits a properties file into logical lines, each with its line ends. An odd number of backslashes at the end of a
/// line continues that line, unless the line is a comment.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    for part in text.lines() {
        line.push_str(part);
        line.push('\n');
        let backslashes = part.len() - part.trim_end_matches('\\').len();
        let is_comment = line.trim_start().starts_with(['#', '!']);
        if backslashes.is_multiple_of(2) || is_comment {
            lines.push(std::mem::take(&mut line));
        }
    }
    // If the file ends in a continuation, an empty line keeps whatever is appended out of the last value.
    if !line.is_empty() {
        lines.push(line + "\n");
    }
    lines
}

/// Replaces a file atomically and durably. The new file gets the permissions of `zoo_cfg`, which may hold secrets.
fn replace_file(path: &Path, text: &str, zoo_cfg: &Path) -> Result<()> {
    let write = || {
        let draft = path.with_added_extension("draft");
        let mut file = File::create(&draft)?;
        file.set_permissions(fs::metadata(zoo_cfg)?.permissions())?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        if let Err(error) = fs::rename(&draft, path) {
            let _ = fs::remove_file(&draft);
            return Err(error);
        }
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_membership_settles_leaves_zoo_cfg() {
        let membership: Membership = "server.1=a:1:2;2182\nversion=100000005".parse().unwrap();
        let text = "# ours \\\ntickTime : 5\r\nserver.1=a:\\\n  1:2\nclientPort=2181\n\n\
                    standaloneEnabled=true\ndynamicConfigFile=old";
        let own = membership.members.values().next().unwrap();
        let edited = pointing_to("/etc/new".as_ref(), text, &membership, own, Some(&"a:2181".parse().unwrap()));
        assert_eq!(edited.unwrap(), "# ours \\\ntickTime : 5\n\nstandaloneEnabled=false\ndynamicConfigFile=/etc/new\n");
    }
}
