//! `zabra create`, `set` and `delete`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use zabra_wire::client::{ANY_VERSION, Operation};
use zabra_wire::{AclEntry, ErrorCode, OpCode, Put, Reader};

use super::acl;
use super::exit::Exit;
use super::output::{self, FormatArgs};
use super::read::{parse_node_path, stat_fields};
use super::session::{Reply, Session, refusal};
use super::target::SessionArgs;
use super::walk::{Change, Subtree};

#[derive(Args)]
struct DataArgs {
    /// The node's data
    #[arg(allow_negative_numbers = true, group = "content")]
    data: Option<OsString>,
    /// Take the data from this file, or from standard input if the file is -
    #[arg(long, short, group = "content")]
    file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Create {
    /// The node to create
    #[arg(value_parser = parse_node_path)]
    path: String,
    #[command(flatten)]
    content: DataArgs,
    /// Create missing parents too, with the same ACL
    #[arg(long, short)]
    parents: bool,
    /// Append the parent's next sequence number to the name
    #[arg(long)]
    sequential: bool,
    /// An entry of the node's ACL; may be repeated. RIGHTS are letters of cdrwa, and auth::cdrwa means the caller
    #[arg(long, value_name = "SCHEME:ID:RIGHTS", value_parser = acl::parse_entry, default_value = "world:anyone:cdrwa")]
    acl: Vec<AclEntry>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("content").required(true))]
pub struct Set {
    /// The node to change
    #[arg(value_parser = parse_node_path)]
    path: String,
    #[command(flatten)]
    content: DataArgs,
    /// Change the node only if it has this version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<i32>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
pub struct Delete {
    /// The node to delete
    #[arg(value_parser = parse_node_path)]
    path: String,
    /// Delete the node's descendants too. This is not atomic
    #[arg(long, short)]
    recursive: bool,
    /// Delete the node only if it has this version
    #[arg(long, value_name = "VERSION", conflicts_with = "recursive")]
    if_version: Option<i32>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

impl DataArgs {
    /// Call this before opening the session, which would expire while a slow pipe was read.
    fn read(&self) -> Result<Vec<u8>> {
        match &self.file {
            None => Ok(self.data.as_deref().unwrap_or_default().as_bytes().to_vec()),
            Some(path) if path == "-" => {
                let mut bytes = Vec::new();
                io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
                Ok(bytes)
            }
            Some(path) => std::fs::read(path).with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

impl Create {
    pub fn run(self) -> Result<()> {
        let data = self.content.read()?;
        let mut session = self.session.open()?;
        let flags = if self.sequential { Operation::SEQUENTIAL } else { 0 };
        let mut reply = self.create(&mut session, &self.path, &data, flags)?;
        if self.parents && reply == Err(ErrorCode::NO_NODE) {
            let denied_parent = self.create_parents(&mut session)?;
            reply = self.create(&mut session, &self.path, &data, flags)?;
            if reply == Err(ErrorCode::NO_NODE)
                && let Some(parent) = denied_parent
            {
                return Err(refusal(ErrorCode::NO_AUTH, parent));
            }
        }
        let body = reply.map_err(|code| match code {
            ErrorCode::NO_NODE => {
                Exit::NoNode.because(format!("{}: its parent is missing, which --parents mends", self.path))
            }
            _ => refusal(code, &self.path),
        })?;
        let created: &str = Reader::new(&body).get()?;
        if self.format.json {
            output::json(&json!({ "path": created }))
        } else {
            output::line(output::printable(created))
        }
    }

    fn create(&self, session: &mut Session, path: &str, data: &[u8], flags: i32) -> Result<Reply> {
        let operation = Operation::Create { path, data: Some(data), acl: self.acl.clone().into(), flags };
        session.request(OpCode::CREATE, |out| out.put(&operation))
    }

    /// Creates each ancestor, from the top down. Returns an ancestor that an ACL may have kept from being created.
    ///
    /// A server checks the ACL first, so it answers `NO_AUTH` even for an ancestor that exists. Only the next level
    /// shows whether that ancestor is really missing.
    fn create_parents(&self, session: &mut Session) -> Result<Option<&str>> {
        let mut denied = None;
        for (end, _) in self.path.match_indices('/').skip(1) {
            let ancestor = &self.path[..end];
            match self.create(session, ancestor, b"", 0)? {
                Ok(_) | Err(ErrorCode::NODE_EXISTS) => denied = None,
                Err(ErrorCode::NO_AUTH) => denied = Some(ancestor),
                Err(ErrorCode::NO_NODE) if denied.is_some() => break,
                Err(code) => return Err(refusal(code, ancestor)),
            }
        }
        Ok(denied)
    }
}

impl Set {
    pub fn run(self) -> Result<()> {
        let data = self.content.read()?;
        let version = self.if_version.unwrap_or(ANY_VERSION);
        let operation = Operation::SetData { path: &self.path, data: Some(&data), version };
        let reply = self.session.open()?.request(OpCode::SET_DATA, |out| out.put(&operation))?;
        let stat = Reader::new(&reply.map_err(|code| refusal(code, &self.path))?).get()?;
        if self.format.json {
            output::json(&json!({ "stat": Value::from_iter(stat_fields(stat)) }))?;
        }
        Ok(())
    }
}

impl Delete {
    pub fn run(self) -> Result<()> {
        // The server would refuse these nodes only at the end, when everything below them was gone.
        if self.recursive && matches!(&*self.path, "/" | "/zookeeper" | "/zookeeper/quota") {
            return Err(Exit::Usage.because(format!("{} cannot be deleted, so nothing below it was", self.path)));
        }
        let mut session = self.session.open()?;
        let paths = self.paths_children_first(&mut session)?;
        let version = self.if_version.unwrap_or(ANY_VERSION);
        let change = Change { op: OpCode::DELETE, doing: "deleting", done: "deleted", is_recursive: self.recursive };
        let deleted = change.make(&mut session, &paths, |out, path| out.put(Operation::Delete { path, version }))?;
        if self.format.json {
            output::json(&json!({ "deleted": deleted }))?;
        }
        Ok(())
    }

    fn paths_children_first(&self, session: &mut Session) -> Result<Vec<String>> {
        if !self.recursive {
            return Ok(vec![self.path.clone()]);
        }
        Subtree::walk(session, &self.path, usize::MAX)?.into_children_first().context("nothing was deleted")
    }
}
