//! `kubectl zabra restore`: a restore in place, which keeps the resource, and so the Services and their addresses.
//!
//! The command can be stopped at any point and run again, because each step starts from what it finds:
//!
//! 1. It checks the backup, the user's consent and the user's permissions. Nothing has changed so far.
//! 2. It saves the data that the servers have, under a name that no earlier run has used.
//! 3. It notes the highest zxid on the voters' StatefulSet. Once the volumes are empty, nothing else would tell a
//!    second run what the clients have seen.
//! 4. It empties the volumes.
//! 5. It runs `zabra restore` on one voter, which then leads alone. The operator adds the other voters.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::json;
use tempfile::NamedTempFile;
use zabra::cli::{Exit, check_backup, output};
use zabra_admin::{ObstacleReason, Role};
use zabra_api::names::Group;
use zabra_wire::Zxid;

use super::backup::{self, Source};
use super::{print_ready, timestamp, volumes};
use crate::cluster::{Cluster, Member, Workloads};
use crate::command_line::{Invocation, RestoreArgs};
use crate::kubernetes::Permission;
use crate::transport::exec::Exec;
use crate::transport::http::Reports;
use crate::wait::{Progress, WaitArgs};

const HIGHEST_ZXID_ANNOTATION: &str = "zabra.dev/highest-zxid";
/// How long a server gets to show that an upload has arrived whole, after the connection was cut.
const CUT_UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(cluster: &Cluster, invocation: &Invocation) -> Result<()> {
    let wait: WaitArgs = invocation.flags()?;
    cluster.require_managed()?;
    let backup = open_backup(invocation.value::<PathBuf>("file"))?;

    let args: RestoreArgs = invocation.flags()?;
    let mut found = Survey::take(cluster, &args, &wait).await?;
    let mut saved = Vec::new();
    if !volumes::are_all_empty(&found.workloads, &found.reports) {
        if !invocation.is_set("accept_data_loss") {
            ask_for_consent(cluster, &args)?;
        }
        require_permissions(cluster, &found.workloads).await.context("nothing was changed")?;
        // The consent may have taken long.
        cluster.read_again().await?.require_managed()?;
        found = Survey::take(cluster, &args, &wait).await?;
        saved = save(cluster, &found.reports, &args).await?;
    }

    let given = invocation.value::<Zxid>("after_zxid").map_or(0, |zxid| zxid.0);
    let after = given.max(found.reports.highest_zxid()).max(noted_zxid(&found.workloads));
    if after > noted_zxid(&found.workloads) {
        let patch = json!({ "metadata": { "annotations": { HIGHEST_ZXID_ANNOTATION: after.to_string() } } });
        cluster.patch_stateful_set(Group::Voters, patch).await?;
    }

    output::note("If this command is stopped from now on, run it again to finish the restore.");
    let replace = async {
        let voter = volumes::empty_all(cluster, &wait).await?;
        upload(cluster, &voter, backup, after).await
    };
    replace.await.context("the restore is not finished, and can be run again")?;

    let restored = wait.until_all_serve(cluster).await.context("the backup is restored")?;
    print_ready(invocation, &restored, "restored", json!({ "saved": saved }))
}

/// The members, and what they say.
struct Survey {
    workloads: Workloads,
    reports: Reports,
}

impl Survey {
    /// Waits until it is known where the data is, unless the user gives the data up.
    async fn take(cluster: &Cluster, args: &RestoreArgs, wait: &WaitArgs) -> Result<Self> {
        let look = async || {
            let workloads = cluster.workloads().await?;
            if !workloads.sets.contains_key(&Group::Voters) {
                return Ok(Progress::Waiting("The operator has not made the voters' StatefulSet yet.".into()));
            }
            let reports = Reports::ask(cluster, &workloads.members).await?;
            let unknown = members_with_unknown_data(&workloads.members, &reports);
            if unknown.is_empty() || args.no_save {
                return Ok(Progress::Done(Self { workloads, reports }));
            }
            Ok(Progress::Waiting(format!(
                "There is no leader, and the data of {} cannot be read yet. --no-save gives all present data up.",
                unknown.join(", ")
            )))
        };
        wait.until(look).await.context("nothing was changed")
    }
}

/// A leader has all that is committed. Without one, a member that is silent or loading may have the only copy.
fn members_with_unknown_data<'a>(members: &'a [Member], reports: &Reports) -> Vec<&'a str> {
    if reports.leader().is_some() {
        return Vec::new();
    }
    let is_unknown = |member: &&Member| reports.of(member).is_none_or(|report| report.role == Role::Loading);
    members.iter().filter(is_unknown).map(|member| member.name.as_str()).collect()
}

/// Checks the backup, and opens it. Standard input or a pipe is kept in a private file, since it is read twice.
fn open_backup(path: Option<&PathBuf>) -> Result<File> {
    let open = |path: &Path| File::open(path).with_context(|| format!("cannot read {}", path.display()));
    let check_and_open = |path: &Path| {
        let zxid = check_backup(path).context("nothing was changed")?;
        output::note(format_args!("The backup is whole, and ends at zxid {zxid}."));
        open(path)
    };
    let mut input: Box<dyn io::Read> = match path.filter(|path| *path != "-") {
        Some(path) if path.is_file() => return check_and_open(path),
        Some(path) => Box::new(open(path)?),
        None if io::stdin().is_terminal() => return Err(Exit::Usage.because("name the backup's file")),
        None => Box::new(io::stdin()),
    };
    let mut copy = NamedTempFile::new().context("cannot make a temporary file")?;
    io::copy(&mut input, &mut copy).context("cannot copy the backup to a temporary file")?;
    check_and_open(copy.path())
}

fn ask_for_consent(cluster: &Cluster, args: &RestoreArgs) -> Result<()> {
    let (name, namespace) = (cluster.name(), &cluster.names.namespace);
    let fate = if args.no_save { "is not saved" } else { "is first saved on this machine" };
    let warning = format!(
        "this deletes every volume of {name} in namespace {namespace}, and ends every session. The present data {fate}"
    );
    if !io::stdin().is_terminal() {
        return Err(Exit::Usage.because(format!("{warning}. If you mean that, add --accept-data-loss")));
    }
    output::note(format_args!("Careful: {warning}. To go on, type the cluster's name:"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if answer.trim() == name { Ok(()) } else { Err(Exit::Usage.because("nothing was changed")) }
}

async fn require_permissions(cluster: &Cluster, workloads: &Workloads) -> Result<()> {
    for member in &workloads.members {
        let on_pod = |verb, resource| Permission { verb, resource, name: member.name.clone() };
        let mut needed = vec![on_pod("delete", "pods")];
        if member.group == Group::Voters {
            // An exec over WebSocket is a `get`, for which later versions of Kubernetes also demand `create`.
            needed.extend([on_pod("get", "pods/exec"), on_pod("create", "pods/exec")]);
        }
        for name in volumes::claims_of(workloads, member) {
            needed.push(Permission { verb: "delete", resource: "persistentvolumeclaims", name });
        }
        futures::future::try_join_all(needed.into_iter().map(|permission| permission.require(&cluster.client))).await?;
    }
    Ok(())
}

/// Returns the files that were written.
async fn save(cluster: &Cluster, reports: &Reports, args: &RestoreArgs) -> Result<Vec<String>> {
    if args.no_save {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    for (pod, source) in histories_to_save(reports) {
        let file = unused_file(&args.save_to, &format!("{pod}-before-restore-{}", timestamp()));
        output::note(format_args!("Saving the data of {pod} as {}.", output::printable(&file.to_string_lossy())));
        let download = backup::download(cluster, pod, source, Some(file.clone())).await;
        download.context("nothing was changed, because the present data cannot be saved. --no-save gives it up")?;
        files.push(file.to_string_lossy().into());
    }
    Ok(files)
}

fn unused_file(directory: &Path, stem: &str) -> PathBuf {
    let mut file = directory.join(format!("{stem}.snapshot"));
    let mut number = 1;
    while file.exists() {
        number += 1;
        file = directory.join(format!("{stem}-{number}.snapshot"));
    }
    file
}

/// Every leader, or else the member with the most data, and each member whose history has diverged from the others'.
fn histories_to_save(reports: &Reports) -> Vec<(&str, Source)> {
    let with_data = || reports.answered.iter().filter(|(_, report)| report.last_logged > 0);
    let furthest = with_data().max_by_key(|(_, report)| report.last_logged).map(|(pod, _)| pod);
    let mut histories = Vec::new();
    for (pod, report) in with_data() {
        let has_diverged = report.obstacle.as_ref().is_some_and(|it| it.reason == ObstacleReason::HistoryConflict);
        if report.role == Role::Leader || has_diverged || (reports.leader().is_none() && Some(pod) == furthest) {
            histories.push((pod.as_str(), if report.role.is_serving() { Source::Tree } else { Source::Files }));
        }
    }
    histories
}

fn noted_zxid(workloads: &Workloads) -> u64 {
    let noted = workloads.sets.get(&Group::Voters).and_then(|set| set.annotations().get(HIGHEST_ZXID_ANNOTATION));
    noted.and_then(|zxid| zxid.parse().ok()).unwrap_or(0)
}

async fn upload(cluster: &Cluster, pod: &str, backup: File, after: u64) -> Result<()> {
    output::note(format_args!("Restoring the backup on {pod}."));
    // The flag lets the server go on beside a voter that is just starting, which is known here to be empty.
    let arguments = vec!["restore".into(), "--accept-data-loss".into(), format!("--after-zxid={after}")];
    match (Exec { input: Some(backup), ..Exec::new(cluster, pod, arguments) }).run().await {
        // Before version 1.30, Kubernetes can end a command's input only by closing the whole connection.
        Err(error) if Exit::of(&error) == Exit::Unavailable => {
            output::note(format_args!("Asking {pod} whether the whole backup has arrived."));
            let check = WaitArgs::at_most(CUT_UPLOAD_TIMEOUT);
            check.until(async || has_new_history(cluster, pod, after).await).await.map_err(|_| error)
        }
        outcome => outcome,
    }
}

/// Every volume was empty, so a history past `after` can only have come from the backup.
async fn has_new_history(cluster: &Cluster, pod: &str, after: u64) -> Result<Progress<()>> {
    let reports = Reports::ask(cluster, &cluster.pods().await?).await?;
    Ok(match reports.answered.get(pod) {
        Some(report) if report.last_logged > after => Progress::Done(()),
        _ => Progress::Waiting(format!("{pod} does not have the data yet.")),
    })
}

#[cfg(test)]
mod tests {
    use zabra_admin::{Obstacle, Status};

    use super::*;

    fn saved(servers: &[(Role, u64, Option<ObstacleReason>)]) -> Vec<String> {
        let mut reports = Reports::default();
        for (ordinal, &(role, last_logged, reason)) in servers.iter().enumerate() {
            let obstacle = reason.map(|reason| Obstacle { reason, message: String::new(), remedy: String::new() });
            reports.answered.insert(ordinal.to_string(), Status { role, last_logged, obstacle, ..Status::default() });
        }
        histories_to_save(&reports).into_iter().map(|(pod, source)| format!("{pod} {source:?}")).collect()
    }

    #[test]
    fn each_history_is_saved_once_from_the_member_that_has_the_most_of_it() {
        use Role::{Electing, Empty, Follower, Leader};
        let diverged = Some(ObstacleReason::HistoryConflict);
        assert_eq!(saved(&[(Follower, 9, None), (Leader, 8, None), (Electing, 3, diverged)]), ["1 Tree", "2 Files"]);
        assert_eq!(saved(&[(Leader, 9, None), (Leader, 5, None), (Follower, 5, None)]), ["0 Tree", "1 Tree"]);
        assert_eq!(saved(&[(Empty, 0, None), (Electing, 7, None), (Electing, 6, None)]), ["1 Files"]);
        assert_eq!(saved(&[(Empty, 0, None)]), [""; 0]);
    }
}
