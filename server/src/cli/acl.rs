//! `zabra acl get` and `zabra acl set`.

use std::fmt::Write;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use zabra_replica::DigestHash;
use zabra_tree::auth::{self, DIGEST};
use zabra_wire::client::ANY_VERSION;
use zabra_wire::{AclEntry, ErrorCode, Identity, OpCode, Perms, Put, Reader, Stat};

use super::exit::Exit;
use super::output::{self, FormatArgs, printable};
use super::read::parse_node_path;
use super::session::{Session, refusal};
use super::target::SessionArgs;
use super::walk::{Change, NODES_IN_A_BATCH, Subtree};

/// The letter of each permission, in the order in which zkCli prints them.
const RIGHTS: [(char, Perms); 5] =
    [('c', Perms::CREATE), ('d', Perms::DELETE), ('r', Perms::READ), ('w', Perms::WRITE), ('a', Perms::ADMIN)];
/// The scheme that stands for all of the caller's logins.
const CALLER: &str = "auth";
/// The lengths of SHA-1, which is the digest scheme's hash, and of the hashes that Apache can be told to use instead.
const HASH_LENGTHS: [usize; 5] = [20, 28, 32, 48, 64];

#[derive(Subcommand)]
pub enum Acl {
    /// Print a node's ACL, one entry on each line
    Get(Get),
    /// Replace a node's ACL
    Set(Set),
}

#[derive(Args)]
pub struct Get {
    /// The node to read
    #[arg(value_parser = parse_node_path)]
    path: String,
    /// Print the ACLs of the node's descendants too
    #[arg(long, short)]
    recursive: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
pub struct Set {
    /// The node to change
    #[arg(value_parser = parse_node_path)]
    path: String,
    /// The entries of the new ACL. RIGHTS are letters of cdrwa, and auth::cdrwa means the caller
    #[arg(required = true, value_name = "SCHEME:ID:RIGHTS", value_parser = parse_entry)]
    entries: Vec<AclEntry>,
    /// Change the node's descendants too, which inherit nothing otherwise. This is not atomic
    #[arg(long, short)]
    recursive: bool,
    /// Change the ACL only if it has this version, which is the node's aversion
    #[arg(long, value_name = "VERSION", conflicts_with = "recursive")]
    if_version: Option<i32>,
    /// Set the ACL even if the caller could not change it back, or if a digest entry holds no hash
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

impl Acl {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Get(command) => command.run(),
            Self::Set(command) => command.run(),
        }
    }
}

/// The id may hold colons itself, as a digest's `user:hash` does.
pub fn parse_entry(text: &str) -> Result<AclEntry, &'static str> {
    let (scheme, rest) = text.split_once(':').ok_or("it needs two colons")?;
    let (id, letters) = rest.rsplit_once(':').ok_or("it needs two colons")?;
    let mut bits = 0;
    for letter in letters.chars() {
        let (_, perms) = RIGHTS.iter().find(|(known, _)| *known == letter).ok_or("rights are letters of cdrwa")?;
        bits |= perms.0;
    }
    let identity = Identity { scheme: scheme.to_owned().into(), id: id.to_owned().into() };
    Ok(AclEntry { perms: Perms(bits), identity })
}

fn rights_of(entry: &AclEntry) -> String {
    RIGHTS.iter().filter(|(_, perms)| entry.perms.intersects(*perms)).map(|(letter, _)| letter).collect()
}

/// The form that [`parse_entry`] reads.
fn entry_as_text(entry: &AclEntry) -> String {
    format!("{}:{}:{}", entry.identity.scheme, entry.identity.id, rights_of(entry))
}

struct NodeAcl<'a> {
    path: &'a str,
    entries: Vec<AclEntry>,
    version: i32,
}

impl NodeAcl<'_> {
    fn to_json(&self) -> Value {
        let as_json = |entry: &AclEntry| json!({ "scheme": entry.identity.scheme, "id": entry.identity.id, "rights": rights_of(entry) });
        json!({ "path": self.path, "acl": Vec::from_iter(self.entries.iter().map(as_json)), "version": self.version })
    }
}

impl Get {
    fn run(self) -> Result<()> {
        let mut session = self.session.open()?;
        if self.recursive {
            return self.print_subtree(&mut session);
        }
        let reply = session.request(OpCode::GET_ACL, |out| out.put(&*self.path))?;
        let acl = decode_acl(&self.path, &reply.map_err(|code| refusal(code, &self.path))?)?;
        if self.format.json {
            output::json(&acl.to_json())
        } else {
            output::lines(acl.entries.iter().map(|entry| printable(&entry_as_text(entry))))
        }
    }

    /// Prints all that the caller may see, and then fails if that is not everything.
    fn print_subtree(&self, session: &mut Session) -> Result<()> {
        let subtree = Subtree::walk(session, &self.path, usize::MAX)?;
        let mut acls = Vec::new();
        for paths in subtree.paths.chunks(NODES_IN_A_BATCH) {
            let replies = session.pipeline(OpCode::GET_ACL, paths, |out, path| out.put(&**path))?;
            for (path, reply) in paths.iter().zip(replies) {
                match reply {
                    Ok(body) => acls.push(decode_acl(path, &body)?),
                    // The node has been deleted since the walk, or is one that the walk will report as unreadable.
                    Err(ErrorCode::NO_NODE | ErrorCode::NO_AUTH) => {}
                    Err(code) => return Err(refusal(code, path)),
                }
            }
        }
        if self.format.json {
            output::json(&Value::from_iter(acls.iter().map(NodeAcl::to_json)))?;
        } else {
            let mut rows = Vec::new();
            for acl in &acls {
                rows.extend(acl.entries.iter().map(|entry| [entry_as_text(entry), acl.path.to_owned()]));
            }
            output::table(rows)?;
        }
        subtree.check_is_complete()
    }
}

fn decode_acl<'a>(path: &'a str, body: &[u8]) -> Result<NodeAcl<'a>> {
    let mut reader = Reader::new(body);
    let entries = reader.get()?;
    let stat: Stat = reader.get()?;
    Ok(NodeAcl { path, entries, version: stat.aversion })
}

impl Set {
    fn run(self) -> Result<()> {
        if !self.force {
            self.check_digests_hold_hashes()?;
        }
        let mut session = self.session.open()?;
        if !self.force {
            self.check_caller_stays_admin(&mut session)?;
        }
        let paths = self.paths_children_first(&mut session)?;
        let version = self.if_version.unwrap_or(ANY_VERSION);
        let change = Change { op: OpCode::SET_ACL, doing: "changing", done: "changed", is_recursive: self.recursive };
        let changed =
            change.make(&mut session, &paths, |out, path| out.put(path).put(&self.entries[..]).put(version))?;
        if self.format.json {
            output::json(&json!({ "changed": changed }))?;
        }
        Ok(())
    }

    /// A server takes any text as the hash. With a password there, or with the `x` that stands for a hidden hash, the
    /// entry would admit nobody. The error does not quote that text, since it may be a password.
    fn check_digests_hold_hashes(&self) -> Result<()> {
        let is_hash = |text| BASE64_STANDARD.decode(text).is_ok_and(|hash| HASH_LENGTHS.contains(&hash.len()));
        for entry in self.entries.iter().filter(|entry| entry.identity.scheme == DIGEST) {
            if !entry.identity.id.split_once(':').is_some_and(|(_, hash)| is_hash(hash)) {
                return Err(Exit::Usage.because(
                    "a digest entry is digest:USER:HASH:RIGHTS, and one of these holds no hash, so nothing was changed. \
                     With --auth USER:PASSWORD, auth::RIGHTS stands for that user",
                ));
            }
        }
        Ok(())
    }

    /// Only a super user can mend an ACL that grants `a` to nobody who exists, and most ensembles have no super user.
    /// The one identity that is known to exist is the caller's.
    fn check_caller_stays_admin(&self, session: &mut Session) -> Result<()> {
        let admins = || self.entries.iter().filter(|entry| entry.perms.intersects(Perms::ADMIN));
        if admins().any(|entry| entry.identity == Identity::ANYONE || entry.identity.scheme == CALLER) {
            return Ok(());
        }
        let mut held = who_am_i(session)?;
        let mut names = String::new();
        for identity in &held {
            write!(names, " {}:{}", identity.scheme, identity.id)?;
        }
        // The server does not tell the hash, and a mistyped hash is the likeliest way to be locked out.
        // Nor does it tell its algorithm, so a hash by any of them passes.
        if let Some(credential) = self.session.digest_credential() {
            held.extend(DigestHash::ALL.map(|hash| hash.identity_of(credential.as_bytes())));
        }
        let is_admin =
            |identity| auth::is_super_user(identity) || admins().any(|entry| auth::covers(&entry.identity, identity));
        if held.iter().any(is_admin) {
            return Ok(());
        }
        Err(Exit::Conflict.because(format!(
            "this ACL would lock you out, so nothing was changed: no entry grants `a` to you, who are{names}. Log in as \
             one of its admins, add an entry for yourself, or use --force"
        )))
    }

    /// Children come first, so that a run which is broken off can still list what it has not yet changed.
    fn paths_children_first(&self, session: &mut Session) -> Result<Vec<String>> {
        if !self.recursive {
            return Ok(vec![self.path.clone()]);
        }
        let mut paths =
            Subtree::walk(session, &self.path, usize::MAX)?.into_children_first().context("nothing was changed")?;
        // Clients must be able to read the membership there, and whoever secures `/` does not mean to stop them.
        if self.path == "/" {
            paths.retain(|path| path != "/zookeeper" && !path.starts_with("/zookeeper/"));
        }
        Ok(paths)
    }
}

/// The session's identities as the server sees them. A digest has only its user's name.
fn who_am_i(session: &mut Session) -> Result<Vec<Identity>> {
    // Apache hangs up on this request before 3.7.
    let advice = "cannot ask the server who you are, so nothing was changed. --force skips this check";
    let reply = session.request(OpCode::WHO_AM_I, |out| out).context(advice)?;
    let body = reply.map_err(|code| refusal(code, "whoAmI")).context(advice)?;
    Ok(Reader::new(&body).get()?)
}
