//! `zabra create`, `set` and `delete`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use zabra_wire::client::{ANY_VERSION, Operation};
use zabra_wire::{AclEntry, ErrorCode, Identity, OpCode, Perms, Put, Reader};

use super::exit::Exit;
use super::output;
use super::progress::Progress;
use super::read::{Walk, node_path, stat_fields};
use super::session::refusal;
use super::target::Client;

#[derive(Args)]
struct Data {
    #[arg(allow_negative_numbers = true, group = "content")]
    data: Option<OsString>,
    /// Take the data from this file, or with - from standard input
    #[arg(long, short, group = "content")]
    file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Create {
    #[arg(value_parser = node_path)]
    path: String,
    #[command(flatten)]
    content: Data,
    /// Create missing parents too, with the same ACL
    #[arg(long, short)]
    parents: bool,
    /// Add the parent's next number to the name
    #[arg(long)]
    sequential: bool,
    /// May be repeated. Rights are letters of cdrwa, and auth::cdrwa stands for the caller
    #[arg(long, value_name = "SCHEME:ID:RIGHTS", value_parser = acl_entry, default_value = "world:anyone:cdrwa")]
    acl: Vec<AclEntry>,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
#[command(group = ArgGroup::new("content").required(true))]
pub struct Set {
    #[arg(value_parser = node_path)]
    path: String,
    #[command(flatten)]
    content: Data,
    /// Only if the node has this version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<i32>,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
pub struct Delete {
    #[arg(value_parser = node_path)]
    path: String,
    /// Delete all that is below it too, one node at a time
    #[arg(long, short)]
    recursive: bool,
    /// Only if the node has this version
    #[arg(long, value_name = "VERSION", conflicts_with = "recursive")]
    if_version: Option<i32>,
    #[command(flatten)]
    client: Client,
}

fn acl_entry(text: &str) -> Result<AclEntry, &'static str> {
    let (scheme, (id, letters)) = text
        .split_once(':')
        .and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once(':')?)))
        .ok_or("it needs two colons")?;
    let bits = letters.chars().try_fold(0, |bits, letter| Some(bits | 1 << "rwcda".find(letter)?));
    let identity = Identity { scheme: scheme.to_owned().into(), id: id.to_owned().into() };
    Ok(AclEntry { perms: Perms(bits.ok_or("rights are letters of cdrwa")?), identity })
}

impl Data {
    /// Before the session opens, which a slow pipe would outlast.
    fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = self.data.as_ref().map(|data| data.as_bytes().to_vec()).unwrap_or_default();
        match &self.file {
            Some(path) if path == "-" => {
                _ = io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?
            }
            Some(path) => bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            None => {}
        }
        Ok(bytes)
    }
}

impl Create {
    pub fn run(self) -> Result<()> {
        let (data, mut session) = (self.content.read()?, self.client.session()?);
        let mut create = |path: &str, data: &[u8], flags| {
            let operation = Operation::Create { path, data: Some(data), acl: self.acl.clone().into(), flags };
            session.ask(OpCode::CREATE, |out| out.put(&operation))
        };
        let flags = if self.sequential { Operation::SEQUENTIAL } else { 0 };
        let mut answer = create(&self.path, &data, flags)?;
        if self.parents && answer == Err(ErrorCode::NO_NODE) {
            let mut denied = None;
            for (end, _) in self.path.match_indices('/').skip(1) {
                match create(&self.path[..end], b"", 0)? {
                    Ok(_) | Err(ErrorCode::NODE_EXISTS) => denied = None,
                    // The answer for a parent that exists, too.
                    Err(ErrorCode::NO_AUTH) => denied = Some(&self.path[..end]),
                    Err(ErrorCode::NO_NODE) if denied.is_some() => break,
                    Err(code) => return Err(refusal(code, &self.path[..end])),
                }
            }
            answer = create(&self.path, &data, flags)?;
            if let (Err(ErrorCode::NO_NODE), Some(parent)) = (&answer, denied) {
                return Err(refusal(ErrorCode::NO_AUTH, parent));
            }
        }
        let reply = answer.map_err(|code| match code {
            ErrorCode::NO_NODE => {
                Exit::NoNode.because(format!("{}: its parent is missing, which --parents mends", self.path))
            }
            _ => refusal(code, &self.path),
        })?;
        let created: &str = Reader::new(&reply).get()?;
        if self.client.json {
            output::json(&json!({ "path": created }))
        } else {
            output::line(output::printable(created))
        }
    }
}

impl Set {
    pub fn run(self) -> Result<()> {
        let (data, version) = (self.content.read()?, self.if_version.unwrap_or(ANY_VERSION));
        let operation = Operation::SetData { path: &self.path, data: Some(&data), version };
        let answer = self.client.session()?.ask(OpCode::SET_DATA, |out| out.put(&operation))?;
        let stat = Reader::new(&answer.map_err(|code| refusal(code, &self.path))?).get()?;
        if self.client.json { output::json(&json!({ "stat": Value::from_iter(stat_fields(stat)) })) } else { Ok(()) }
    }
}

impl Delete {
    pub fn run(self) -> Result<()> {
        if self.recursive && matches!(&*self.path, "/" | "/zookeeper" | "/zookeeper/quota") {
            return Err(Exit::Usage.because(format!("{} cannot be deleted, so nothing below it was", self.path)));
        }
        let mut session = self.client.session()?;
        let mut paths = vec![self.path.clone()];
        if self.recursive {
            let walk = Walk::of(&mut session, &self.path, usize::MAX)?;
            walk.check_is_whole().context("nothing was deleted")?;
            paths = walk.paths.into_iter().rev().collect();
        }
        let (progress, version) = (Progress::start("deleting", "nodes"), self.if_version.unwrap_or(ANY_VERSION));
        let (mut deleted, mut first_refusal) = (0, None);
        for batch in paths.chunks(1000) {
            let answers =
                session.ask_each(OpCode::DELETE, batch, |out, path| out.put(Operation::Delete { path, version }))?;
            for (path, answer) in batch.iter().zip(answers) {
                match answer {
                    Ok(_) => deleted += 1,
                    Err(ErrorCode::NO_NODE) if self.recursive => {}
                    Err(code) => _ = first_refusal.get_or_insert_with(|| refusal(code, path)),
                }
            }
            progress.add(batch.len());
        }
        match first_refusal {
            Some(refusal) if deleted > 0 => Err(refusal.context(format!("deleted {deleted} of {} nodes", paths.len()))),
            Some(refusal) => Err(refusal),
            None if self.client.json => output::json(&json!({ "deleted": deleted })),
            None => Ok(()),
        }
    }
}
