//! The part of the configuration that says which servers there are, and which of them this server is.

use std::path::Path;

use anyhow::{Result, bail};
use zabra_wire::{Address, Member, Membership, ServerId, Zxid};

use crate::properties::{Properties, read_text};
use crate::unread_keys;

/// A session id has one byte for the myid of the session's server.
const MAX_ID: u64 = 255;

/// The ensemble as the configuration describes it.
pub struct Members {
    /// This server's myid.
    pub id: ServerId,
    pub id_from_ordinal: bool,
    /// The membership to start from. With reconfig, a later membership in the data directory takes its place.
    pub seed: Membership,
    /// The server runs alone, and has no ports for other servers.
    pub standalone: bool,
}

impl Members {
    /// This server's own `server.N` line.
    pub fn own(&self) -> Option<&Member> {
        self.seed.members.get(&self.id)
    }

    /// A standalone server is the one voter of an ensemble, with myid 1, whatever its line says and if it has none.
    fn standalone(line: Option<Member>) -> Self {
        let id = ServerId(1);
        let member = line.unwrap_or_else(|| Member {
            quorum: Address { host: "localhost".into(), port: 0 },
            election_port: 0,
            observer: false,
            client: None,
        });
        let seed = Membership { members: [(id, member)].into(), ..Membership::default() };
        Self { id, id_from_ordinal: false, seed, standalone: true }
    }
}

/// Reads a `myid` file.
pub fn read_myid(path: &Path) -> Result<ServerId> {
    let text = read_text(path)?;
    match text.trim().parse() {
        Ok(id @ ..=MAX_ID) => Ok(ServerId(id)),
        _ => bail!("{}: {:?} is not a whole number from 0 to {MAX_ID}", path.display(), text.trim()),
    }
}

pub fn read(properties: &mut Properties, data_dir: &Path, ordinal: Option<u32>) -> Members {
    let seed = read_seed(properties);
    let standalone_is_enabled = properties.flag("standaloneEnabled").unwrap_or(true);
    let first_id = properties.number("zabra.firstId", 0, MAX_ID);
    let is_standalone = match seed.members.len() {
        0 => true,
        1 => standalone_is_enabled && first_id.is_none(),
        _ => false,
    };
    if is_standalone {
        return Members::standalone(seed.members.into_values().next());
    }
    properties.value_or_refuse("server.N", seed.validate());
    let id = match first_id {
        Some(first_id) => id_from_ordinal(properties, first_id, ordinal),
        None => properties.findings.value_or_refuse(read_myid(&data_dir.join("myid"))),
    };
    // A listed id stands in for one that was refused, so that the other keys are not blamed for it.
    let id = id.or(seed.voters().next()).unwrap_or(ServerId(1));
    Members { id, id_from_ordinal: first_id.is_some(), seed, standalone: false }
}

fn id_from_ordinal(properties: &mut Properties, first_id: u64, ordinal: Option<u32>) -> Option<ServerId> {
    let id = ordinal.map(|ordinal| first_id + u64::from(ordinal)).filter(|id| *id <= MAX_ID);
    if id.is_none() {
        properties.refuse("zabra.firstId", format!("needs a ZABRA_ORDINAL that gives an id up to {MAX_ID}"));
    }
    id.map(ServerId)
}

/// The members are listed either in zoo.cfg, or in the dynamic file that zoo.cfg names.
fn read_seed(properties: &mut Properties) -> Membership {
    let listed = read_server_lines(properties);
    let Some(path) = properties.text("dynamicConfigFile") else { return listed };
    if !listed.members.is_empty() {
        let cause = "the server.N lines belong in that file, and not here as well";
        properties.refuse("dynamicConfigFile", cause);
    }
    let Some(mut dynamic_file) = properties.findings.value_or_refuse(Properties::read(Path::new(&path))) else {
        return listed;
    };
    let mut seed = read_server_lines(&mut dynamic_file);
    unread_keys::refuse_or_ignore(&mut dynamic_file);
    properties.findings.append(dynamic_file.findings);
    // Apache keeps the membership's version in the file's name.
    if let Some((_, digits)) = path.rsplit_once(".dynamic.")
        && let Ok(version) = u64::from_str_radix(digits, 16)
    {
        seed.version = seed.version.max(Zxid(version));
    }
    seed
}

fn read_server_lines(properties: &mut Properties) -> Membership {
    let mut membership = Membership::default();
    for (key, value) in properties.take_all(|key| key.starts_with("server.") || key == "version") {
        properties.value_or_refuse(&key, membership.read_line(&format!("{key}={value}")));
    }
    membership
}
