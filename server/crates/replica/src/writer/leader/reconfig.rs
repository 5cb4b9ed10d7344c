//! Which membership a reconfig asks for, and whether the leader may propose it.

use zabra_wire::client::Reconfig;
use zabra_wire::{ErrorCode, Member, Membership, ServerId, Zxid};
use zabra_zab::Peer;

use crate::Settings;

/// The membership that takes effect if `change` is proposed at `zxid`. Only one change can be in flight at a time.
pub(super) fn decide(
    zab: &Peer,
    settings: &Settings,
    change: &Reconfig<'_>,
    zxid: Zxid,
) -> Result<Membership, ErrorCode> {
    let current = &zab.quorums().committed;
    if zab.quorums().pending.is_some() {
        return Err(ErrorCode::RECONFIG_IN_PROGRESS);
    }
    if change.from_version != Zxid::NONE && change.from_version != current.version {
        return Err(ErrorCode::BAD_VERSION);
    }
    let edited = edit(current, change, settings.zab.is_managed).ok_or(ErrorCode::BAD_ARGUMENTS)?;
    if edited.has_several_addresses_for_a_member() && !settings.features.several_addresses {
        return Err(ErrorCode::BAD_ARGUMENTS);
    }
    let next = Membership { version: zxid, ..edited };
    if zab.could_switch_to(&next) { Ok(next) } else { Err(ErrorCode::NEW_CONFIG_NO_QUORUM) }
}

/// Applies a change to a membership. `None` if the change is malformed, or if the result could not run.
fn edit(current: &Membership, change: &Reconfig<'_>, is_managed: bool) -> Option<Membership> {
    let is_incremental = change.members.is_empty();
    let mut next = if is_incremental { current.clone() } else { Membership::default() };
    for id in items(change.leaving) {
        next.members.remove(&ServerId(id.parse().ok()?));
    }
    for line in items(if is_incremental { change.joining } else { change.members }) {
        if is_incremental {
            // Apache takes what follows the last dot of a joiner's key for its id, so `4=...` is `server.4=...`.
            let (key, member) = line.split_once('=')?;
            next.read_line(&format!("server.{}={member}", key.rsplit('.').next()?)).ok()?;
        } else {
            next.read_line(line).ok()?;
        }
    }
    // As in Apache, groups are given only together with the whole list.
    if is_incremental && !next.groups.is_empty() {
        return None;
    }
    if is_managed && !suits_the_operator(current, &next) {
        return None;
    }
    next.validate().is_ok().then_some(next)
}

/// A list is separated by commas or by line ends, so that the text of `/zookeeper/config` can be edited and sent back.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty() && !item.starts_with(['#', '!']))
}

/// The operator counts plain majorities before it stops a pod. And its servers listen where zoo.cfg says, so they could
/// not be reached on other ports. A client address is only advertised, and may change.
fn suits_the_operator(current: &Membership, next: &Membership) -> bool {
    let ports = |member: &Member| (member.quorum.port, member.election_port, member.more_addresses.clone());
    let keeps_ports = |(id, new)| current.members.get(id).is_none_or(|old| ports(old) == ports(new));
    next.groups.is_empty() && next.members.iter().all(keeps_ports)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "server.1=a:1:2\nserver.2=b:1:2;2181";

    fn change<'a>(joining: &'a str, leaving: &'a str, members: &'a str) -> Reconfig<'a> {
        Reconfig { joining, leaving, members, from_version: Zxid::NONE }
    }

    fn edited(joining: &str, leaving: &str, members: &str) -> Option<Vec<u64>> {
        let next = edit(&PLAIN.parse().unwrap(), &change(joining, leaving, members), false)?;
        Some(next.voters().map(|id| id.0).collect())
    }

    #[test]
    fn members_join_leave_and_are_replaced() {
        assert_eq!(edited("server.3=c:1:2;2181, server.4=d:1:2:observer", "1", ""), Some(vec![2, 3]));
        assert_eq!(edited("3=c:1:2;2181", "", ""), Some(vec![1, 2, 3]));
        assert_eq!(edited("", "", "server.2=b:1:2,server.5=e:1:2"), Some(vec![2, 5]));
    }

    #[test]
    fn a_list_may_be_the_text_of_a_file() {
        assert_eq!(edited("", "", "# ours\r\nserver.2=b:1:2\r\nserver.5=e:1:2\nversion=7\n"), Some(vec![2, 5]));
    }

    #[test]
    fn a_change_that_could_not_run_is_refused() {
        assert_eq!(edited("", "1,2", ""), None);
        assert_eq!(edited("", "one", ""), None);
        assert_eq!(edited("server.3=a:1:2", "", ""), None);
    }

    #[test]
    fn groups_come_and_go_only_with_the_whole_list() {
        let text = format!("{PLAIN}\ngroup.1=1:2\nweight.2=0");
        assert_eq!(edited("", "", &text), Some(vec![1]));
        assert_eq!(edited("group.1=1:2", "", ""), None);
        let weighted = text.parse().unwrap();
        assert_eq!(edit(&weighted, &change("server.3=c:1:2:observer", "", ""), false), None);
        assert_eq!(edit(&weighted, &change("", "", PLAIN), false), PLAIN.parse().ok());
    }

    #[test]
    fn only_under_the_operator_do_ports_stay_and_groups_not_come() {
        let weighted = format!("{PLAIN}\ngroup.1=1:2");
        for (change, suits_operator) in [
            (change("server.2=b:7:8", "", ""), false),
            (change("", "", &weighted), false),
            (change("server.2=b:1:2;2182", "", ""), true),
        ] {
            let is_allowed = |is_managed| edit(&PLAIN.parse().unwrap(), &change, is_managed).is_some();
            assert_eq!((is_allowed(false), is_allowed(true)), (true, suits_operator), "{change:?}");
        }
    }
}
