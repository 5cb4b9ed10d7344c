//! Whether a history fits this zoo.cfg and this machine.
//!
//! None of this stops a start, because a server that has run so far must be able to start again. But a swap would go
//! wrong, most often because Apache was given a setting on its command line that zoo.cfg lacks.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use zabra_config::{Config, Findings};
use zabra_replica::{DirectoryContents, Fill, Recovery, Resources, Writer};
use zabra_storage::{OsDirectory, Spaces};
use zabra_tree::{Tree, auth};
use zabra_wire::Identity;

use crate::data::directories::nearest_existing;
use crate::data::volume::Volume;
use crate::process::{clock, memory};

pub(super) fn check(
    config: &Config,
    volume: &Volume,
    recovery: Recovery,
    contents: &DirectoryContents,
    findings: &mut Findings,
) -> Result<()> {
    check_lengths(config, volume, contents, findings);
    check_ttl_nodes(config, volume, &contents.tree, findings);
    check_schemes(config, volume, &contents.tree, findings);
    check_room(config, volume, recovery, &contents.tree, findings)
}

fn check_lengths(config: &Config, volume: &Volume, contents: &DirectoryContents, findings: &mut Findings) {
    let settings = &config.replica;
    let limit = settings.max_request;
    let (path, length) = contents.tree.largest_node();
    if length > limit {
        findings.refuse(format!(
            "the node {path:?} in {} holds {length} bytes, and jute.maxbuffer is {limit}: give zoo.cfg the value that \
             the node was written with",
            volume.snapshots.display()
        ));
    } else if !settings.accepts_transaction_of(contents.longest_transaction) {
        findings.refuse(format!(
            "a transaction in {} is {} bytes long, which is more than servers accept from each other while \
             jute.maxbuffer is {limit}: give zoo.cfg the value that it was written with",
            volume.logs.display(),
            contents.longest_transaction
        ));
    }
}

fn check_ttl_nodes(config: &Config, volume: &Volume, tree: &Tree, findings: &mut Findings) {
    let directory = volume.snapshots.display();
    if !config.replica.features.rules.ttl
        && let Some(path) = tree.ttl_nodes().next()
    {
        findings.refuse(format!(
            "{directory} holds nodes with a TTL, such as {path:?}, and clients could create no more of them: set \
             extendedTypesEnabled=true"
        ));
    }
    // Apache 3.5.3 stored a TTL as an owner whose first four bits are 1000. The sessions of servers 128 to 143 look the
    // same, but those are open.
    for (owner, mut paths) in tree.ephemerals_by_session() {
        if owner.0 >> 60 == 0b1000
            && tree.session_timeout_ms(owner).is_none()
            && let Some(path) = paths.next()
        {
            findings.refuse(format!(
                "{directory} holds nodes with a TTL in the form of Apache 3.5.3, such as {path:?}, which this server \
                 would take for ephemerals of a lost session: create them again under a later Apache"
            ));
            break;
        }
    }
}

fn check_schemes(config: &Config, volume: &Volume, tree: &Tree, findings: &mut Findings) {
    let rules = &config.replica.access.acl_rules;
    if rules.skips_checks {
        return;
    }
    let schemes: BTreeSet<&str> = tree.acl_entries().map(|entry| &*entry.identity.scheme).collect();
    for scheme in schemes {
        let lack = match scheme {
            auth::DIGEST if rules.refuses_digests => "zoo.cfg switches it off",
            auth::DIGEST | auth::IP => continue,
            auth::SASL if config.jaas_file.is_some() => continue,
            auth::X509 if config.client_ports.tls.is_some() => continue,
            _ if scheme == Identity::ANYONE.scheme => continue,
            auth::SASL => "zoo.cfg names no JAAS file",
            auth::X509 => "zoo.cfg has no TLS for clients",
            _ => "this server has no such scheme",
        };
        findings.warn(format!(
            "ACLs in {} name the scheme {scheme:?}, and {lack}: the clients that those entries are for would be \
             locked out",
            volume.snapshots.display()
        ));
    }
}

/// Asks a writer, which is never run, how large a tree it could hold here.
fn check_room(
    config: &Config,
    volume: &Volume,
    recovery: Recovery,
    tree: &Tree,
    findings: &mut Findings,
) -> Result<()> {
    let existing = |directory| OsDirectory(nearest_existing(directory).into());
    let enforced_memory_limit = memory::SystemLimit::find().current();
    let memory_limit = enforced_memory_limit.min(config.memory_limit.unwrap_or(u64::MAX));
    let spaces = Spaces::measure(&existing(&volume.snapshots), &existing(&volume.logs))?;
    let mut writer = Writer::new(Arc::new(config.replica.clone()), recovery.into_booted(), 0, clock::now());
    writer.note_resources(Resources { memory_limit, enforced_memory_limit, resident: 0, spaces });
    writer.begin(clock::now());
    writer.finish();
    let Some(consensus) = writer.shared().consensus() else { return Ok(()) };

    let capacity = consensus.capacity;
    let footprint = tree.footprint();
    let in_memory = format!(
        "the tree in {} takes {} MiB, and a server with {} MiB of memory has room for {} MiB",
        volume.snapshots.display(),
        footprint.memory >> 20,
        memory_limit >> 20,
        capacity.memory >> 20
    );
    report(Fill::of_memory(footprint, capacity), &in_memory, findings);
    let on_volume = if capacity.log_volume_is_full {
        format!("the volume of {} has only {} MiB free", volume.logs.display(), spaces.logs.free >> 20)
    } else {
        format!(
            "a snapshot of the tree takes {} MiB, and the volume of {} has room for one of {} MiB",
            footprint.snapshot >> 20,
            volume.snapshots.display(),
            capacity.snapshot >> 20
        )
    };
    report(Fill::of_volume(footprint, capacity), &on_volume, findings);
    Ok(())
}

fn report(fill: Fill, figures: &str, findings: &mut Findings) {
    match fill {
        Fill::Ample => {}
        Fill::Filling => findings.warn(format!("{figures}: writes that grow the tree would soon be refused")),
        Fill::Full => findings.refuse(format!("{figures}: writes that grow the tree would be refused")),
    }
}
