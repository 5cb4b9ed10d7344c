//! The part of the configuration that says which servers there are, and which of them this server is.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use zabra_wire::{Address, Member, Membership, ServerId, Zxid};

use crate::dynamic_file::proposal_file;
use crate::properties::{Properties, read_text};
use crate::unread_keys;

/// The operator's servers each have a session prefix of their own.
const MAX_ID: u64 = 255;

/// The ensemble as the configuration describes it.
pub struct Members {
    /// This server's myid.
    pub id: ServerId,
    pub id_from_ordinal: bool,
    /// The membership to start from. With reconfig, a later membership in the data directory takes its place.
    pub seed: Membership,
    /// The seed comes from `dynamicConfigFile`, and not from zoo.cfg itself.
    pub has_dynamic_file: bool,
    /// The membership of a reconfig that Apache has left unfinished.
    pub proposed: Option<Membership>,
    /// `reconfigEnabled`.
    pub reconfig_is_enabled: bool,
    /// `multiAddress.enabled`.
    pub allows_several_addresses: bool,
    /// The server runs alone, and has no ports for other servers.
    pub standalone: bool,
}

impl Members {
    /// This server's own `server.N` line.
    pub fn own(&self) -> Option<&Member> {
        self.seed.members.get(&self.id)
    }

    /// A standalone server is the one voter of an ensemble, with myid 1, whatever id its line has and if it has none.
    fn standalone(line: Option<Member>, reconfig_is_enabled: bool) -> Self {
        let id = ServerId(1);
        let member = line.unwrap_or_else(|| Member {
            quorum: Address { host: "localhost".into(), port: 0 },
            election_port: 0,
            more_addresses: Vec::new(),
            observer: false,
            client: None,
        });
        let seed = Membership { members: [(id, member)].into(), ..Membership::default() };
        Self {
            id,
            id_from_ordinal: false,
            seed,
            has_dynamic_file: false,
            proposed: None,
            reconfig_is_enabled,
            allows_several_addresses: false,
            standalone: true,
        }
    }
}

/// Reads a `myid` file. As in Apache, only its first line counts.
pub fn read_myid(path: &Path) -> Result<ServerId> {
    let text = read_text(path)?;
    let line = text.trim().lines().next().unwrap_or_default();
    ServerId::parse(line)
        .with_context(|| format!("{}: {line:?} is not a whole number from 0 to {}", path.display(), ServerId::MAX))
}

pub fn read(properties: &mut Properties, zoo_cfg: Option<&Path>, data_dir: &Path, ordinal: Option<u32>) -> Members {
    let dynamic_file = properties.text("dynamicConfigFile");
    let seed = read_seed(properties, dynamic_file.as_deref());
    let standalone_is_enabled = properties.flag("standaloneEnabled").unwrap_or(true);
    let first_id = properties.number("zabra.firstId", 0, MAX_ID);
    let is_standalone = match seed.members.len() {
        0 => true,
        1 => standalone_is_enabled && first_id.is_none(),
        _ => false,
    };
    let reconfig_is_enabled = properties.is_on("reconfigEnabled");
    if is_standalone {
        let line = seed.members.into_values().next();
        // An observer that ran alone would take writes that its ensemble never sees.
        if line.as_ref().is_some_and(|line| line.observer) {
            properties.refuse("server.N", "lists an observer, and no voter for it to follow");
        }
        return Members::standalone(line, reconfig_is_enabled);
    }
    properties.value_or_refuse("server.N", seed.validate());
    if first_id.is_some() && !seed.groups.is_empty() {
        properties.refuse("group.N", "the operator counts plain majorities, so its servers take no groups");
    }
    let allows_several_addresses = properties.is_on("multiAddress.enabled");
    if seed.has_several_addresses_for_a_member() && !allows_several_addresses {
        properties.refuse("multiAddress.enabled", "must be true for a server.N line with several addresses");
    }
    warn_of_shared_session_prefix(properties, &seed);
    let has_dynamic_file = dynamic_file.is_some();
    // Apache looks for an unfinished reconfig only beside a zoo.cfg that names a dynamic file.
    let proposed = match zoo_cfg {
        Some(zoo_cfg) if has_dynamic_file => read_proposal(properties, zoo_cfg, &seed),
        _ => None,
    };
    let id = match first_id {
        Some(first_id) => id_from_ordinal(properties, first_id, ordinal),
        None => properties.findings.value_or_refuse(read_myid(&data_dir.join("myid"))),
    };
    // A listed id stands in for one that was refused, so that the other keys are not blamed for it.
    let id = id.or(seed.voters().next()).unwrap_or(ServerId(1));
    Members {
        id,
        id_from_ordinal: first_id.is_some(),
        seed,
        has_dynamic_file,
        proposed,
        reconfig_is_enabled,
        allows_several_addresses,
        standalone: false,
    }
}

/// A session's id has one byte for its server, and otherwise comes from the time at which that server started.
fn warn_of_shared_session_prefix(properties: &mut Properties, seed: &Membership) {
    let mut by_prefix = BTreeMap::new();
    for id in seed.members.keys() {
        if let Some(other) = by_prefix.insert(id.session_prefix(), id) {
            let cause = format!(
                "differs from server.{other} by a multiple of 256, so the two can give out the same session id"
            );
            properties.warn(&format!("server.{id}"), cause);
        }
    }
}

fn read_proposal(properties: &mut Properties, zoo_cfg: &Path, seed: &Membership) -> Option<Membership> {
    let path = proposal_file(zoo_cfg);
    if !path.exists() {
        return None;
    }
    let mut file = properties.findings.value_or_refuse(Properties::read(&path))?;
    let proposed = read_server_lines(&mut file);
    file.value_or_refuse("server.N", proposed.validate());
    if proposed.version > seed.version && !proposed.has_same_lines(seed) {
        let voters: Vec<u64> = proposed.voters().map(|id| id.0).collect();
        file.findings.block_swap(format!(
            "{} holds an unfinished reconfig, so a leader also needs a majority of the voters {voters:?}. Let Apache finish \
             it. If those servers are gone for good, and never served without the others, remove the file everywhere",
            path.display()
        ));
    }
    properties.findings.append(file.findings);
    Some(proposed)
}

fn id_from_ordinal(properties: &mut Properties, first_id: u64, ordinal: Option<u32>) -> Option<ServerId> {
    let id = ordinal.map(|ordinal| first_id + u64::from(ordinal)).filter(|id| *id <= MAX_ID);
    if id.is_none() {
        properties.refuse("zabra.firstId", format!("needs a ZABRA_ORDINAL that gives an id up to {MAX_ID}"));
    }
    id.map(ServerId)
}

/// The members are listed either in zoo.cfg, or in the dynamic file that zoo.cfg names.
fn read_seed(properties: &mut Properties, dynamic_file: Option<&str>) -> Membership {
    let listed = read_server_lines(properties);
    let Some(path) = dynamic_file else { return listed };
    if !listed.members.is_empty() {
        let cause = "the server.N lines belong in that file, and not here as well";
        properties.refuse("dynamicConfigFile", cause);
    }
    let Some(mut dynamic_file) = properties.findings.value_or_refuse(Properties::read(Path::new(path))) else {
        return listed;
    };
    let mut seed = read_server_lines(&mut dynamic_file);
    unread_keys::refuse_or_ignore(&mut dynamic_file);
    properties.findings.append(dynamic_file.findings);
    // Apache keeps the membership's version in the file's name, behind the last dot.
    if let Some((_, digits)) = path.rsplit_once('.')
        && let Ok(version) = u64::from_str_radix(digits, 16)
    {
        seed.version = seed.version.max(Zxid(version));
    }
    seed
}

fn read_server_lines(properties: &mut Properties) -> Membership {
    let mut membership = Membership::default();
    for (key, value) in properties.take_all(Membership::has_key) {
        properties.value_or_refuse(&key, membership.read_line(&format!("{key}={value}")));
    }
    membership
}
