//! The rules of membership one by one, on server 1. The scripts `reconfig.txt` and `edits.txt` show them together.

mod edits;
mod reconfig;
mod startup;

use zabra_wire::election::{Notification, PeerState, Vote};
use zabra_wire::{Dialect, Epoch, Incarnation, Lineage, Provenance};

use super::*;
use crate::disk::{Disk, DiskContents};

const FIRST: Zxid = Membership::FIRST_VERSION;

fn zxid(epoch: u32, counter: u32) -> Zxid {
    Zxid::new(Epoch(epoch), counter)
}

fn voters(ids: &[u64]) -> Voters {
    ids.iter().copied().map(ServerId).collect()
}

fn list(ids: &[u64], version: Zxid) -> Membership {
    let lines: String = ids.iter().map(|id| format!("server.{id}=host{id}:1:2\n")).collect();
    Membership { version, ..lines.parse().unwrap() }
}

/// The members of a server with reconfig on, and with no voters on record.
fn members(ids: &[u64]) -> (Members, Outbox) {
    members_with(Settings { reconfig: true, ..Settings::of_server_1(list(ids, FIRST)) })
}

fn members_with(settings: Settings) -> (Members, Outbox) {
    let contents = DiskContents { last: Zxid::ZERO, accepted_epoch: Epoch(0), current_epoch: Epoch(0) };
    let outbox = Outbox::new(Disk::new(&settings, contents));
    let info = EnsembleInfo::new(settings.id);
    let startup = Startup { info, quorums: Quorums::of(&settings.seed), was_alone: false, is_tentative: false };
    (Members::new(Arc::new(settings), startup, None), outbox)
}

/// From a Zabra server whose history ends at 1.5.
fn notification(state: PeerState, membership: &Membership, previous_voters: &[u64]) -> Notification {
    let provenance = Provenance {
        incarnation: Incarnation(2),
        branch: Branch::default(),
        epoch: Epoch(1),
        last: zxid(1, 5),
        lineage: Lineage::default(),
        previous_voters: voters(previous_voters),
        mismatch: None,
        is_from_a_copy: false,
        is_serving: false,
        applied: Zxid::ZERO,
    };
    Notification {
        state,
        vote: Vote::new(ServerId(2), provenance.epoch, provenance.last),
        round: 1,
        membership: Some(membership.clone()),
        dialect: Dialect::LATEST,
        pending_membership: None,
        provenance: Some(provenance),
    }
}

#[test]
fn the_ensembles_info_keeps_its_bytes() {
    use zabra_wire::{Put, Reader};

    let membership = list(&[1], FIRST);
    let new = EnsembleInfo::of_new_ensemble(ServerId(1), 7, Epoch(3), Some(membership.clone()));
    assert_eq!(new.membership, Some(membership));
    let cases = [(CommittedBy::Unknown, 0), (CommittedBy::Standalone, 1), (CommittedBy::Voters(voters(&[1, 2])), 2)];
    for (committed_by, tag) in cases {
        let info = EnsembleInfo { committed_by, needs_a_version: true, ..new.clone() };
        let mut bytes = Vec::new();
        bytes.put(&info);
        assert_eq!(bytes[..17], [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, tag]);
        assert_eq!(Reader::new(&bytes).get::<EnsembleInfo>().unwrap(), info);
    }
}

#[test]
fn a_membership_is_stored_only_with_reconfig_on_and_once_it_has_a_version() {
    for (reconfig, version, is_stored) in [(true, FIRST, true), (true, Zxid::ZERO, false), (false, FIRST, false)] {
        let (mut members, mut outbox) =
            members_with(Settings { reconfig, ..Settings::of_server_1(list(&[1], version)) });
        members.store(&mut outbox);
        assert_eq!(members.stored_info.unwrap().membership.is_some(), is_stored);
    }
}

#[test]
fn starting_over_forgets_all_but_the_branch_and_the_list_that_has_been_seen() {
    let (mut members, mut outbox) = members(&[1, 2, 3]);
    let branch = Branch { id: 7, forced_in: Epoch(0) };
    let seed = Some(list(&[1, 2, 3], FIRST));
    members.info = EnsembleInfo { branch, seed: seed.clone(), ..members.info };
    members.require_majority_of(voters(&[1, 2]));

    let leaders = list(&[1, 2, 4], FIRST);
    members.start_over(&mut outbox, Some(&leaders));
    assert_eq!(members.quorums, Quorums::of(&leaders));
    assert_eq!(
        members.info,
        EnsembleInfo { branch, seed, membership: Some(leaders), ..EnsembleInfo::new(ServerId(1)) }
    );
}
