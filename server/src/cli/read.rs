//! `zabra ls`, `tree`, `get` and `watch`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::{Value, json};
use zabra_wire::{ErrorCode, OpCode, Put, Reader, Stat};

use super::exit::Exit;
use super::output::{self, printable};
use super::progress::Progress;
use super::session::{Session, refusal};
use super::target::Client;

#[derive(Args)]
pub struct Ls {
    #[arg(default_value = "/", value_parser = node_path)]
    path: String,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
pub struct Tree {
    #[arg(default_value = "/", value_parser = node_path)]
    path: String,
    /// Go no more than this many levels down
    #[arg(long, short)]
    depth: Option<usize>,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
pub struct Get {
    #[arg(value_parser = node_path)]
    path: String,
    /// Write the exact bytes, for a file or a pipe
    #[arg(long, conflicts_with_all = ["json", "stat"])]
    raw: bool,
    /// Show the node's versions, times and sizes in place of its data
    #[arg(long)]
    stat: bool,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
pub struct Watch {
    /// It need not exist yet
    #[arg(value_parser = node_path)]
    path: String,
    /// Watch all that is below it too
    #[arg(long, short)]
    recursive: bool,
    /// Stop after this many events
    #[arg(long, short = 'n')]
    count: Option<u64>,
    #[command(flatten)]
    client: Client,
}

/// Which characters a name may hold is the server's business.
pub fn node_path(text: &str) -> Result<String, &'static str> {
    let is_path = |names: &str| names.split('/').all(|name| !matches!(name, "" | "." | ".."));
    match text.strip_prefix('/') {
        Some(names) if names.is_empty() || is_path(names) => Ok(text.into()),
        _ => Err("a path starts with /, does not end with one, and has no empty name, . or .."),
    }
}

impl Ls {
    pub fn run(self) -> Result<()> {
        let answer = self.client.session()?.ask(OpCode::GET_CHILDREN, |out| out.put(&*self.path).put(false))?;
        let names = names(&answer.map_err(|code| refusal(code, &self.path))?)?;
        match self.client.json {
            true => output::json(&json!(names)),
            false => output::lines(names.iter().map(|name| printable(name))),
        }
    }
}

fn names(reply: &[u8]) -> Result<Vec<String>> {
    let mut names: Vec<&[u8]> = Reader::new(reply).get()?;
    names.sort_unstable();
    Ok(names.into_iter().map(|name| String::from_utf8_lossy(name).into()).collect())
}

/// A subtree, read level by level while it may be changing.
pub struct Walk {
    /// Each parent comes straight before its descendants.
    pub paths: Vec<String>,
    /// Those whose ACL hides their children.
    pub closed: Vec<String>,
}

impl Walk {
    pub fn of(session: &mut Session, top: &str, depth: usize) -> Result<Self> {
        let progress = Progress::start("listing", "nodes");
        let mut walk = Self { paths: vec![top.into()], closed: Vec::new() };
        if depth == 0 {
            session.ask(OpCode::EXISTS, |out| out.put(top).put(false))?.map_err(|code| refusal(code, top))?;
        }
        let mut level = 0..1;
        for _ in 0..depth {
            let mut below = Vec::new();
            for parents in walk.paths[level.clone()].chunks(1000) {
                let answers =
                    session.ask_each(OpCode::GET_CHILDREN, parents, |out, path| out.put(&**path).put(false))?;
                for (parent, answer) in parents.iter().zip(answers) {
                    let prefix = parent.trim_end_matches('/');
                    match answer {
                        Ok(reply) => below.extend(names(&reply)?.iter().map(|name| format!("{prefix}/{name}"))),
                        Err(ErrorCode::NO_AUTH) => walk.closed.push(parent.clone()),
                        Err(ErrorCode::NO_NODE) if parent != top => {}
                        Err(code) => return Err(refusal(code, parent)),
                    }
                }
                progress.add(parents.len());
            }
            if below.is_empty() {
                break;
            }
            level = level.end..level.end + below.len();
            walk.paths.append(&mut below);
        }
        walk.paths.sort_unstable_by(|one, other| one.split('/').cmp(other.split('/')));
        Ok(walk)
    }

    pub fn check_is_whole(&self) -> Result<()> {
        match &self.closed[..] {
            [] => Ok(()),
            [only] => Err(Exit::Denied.because(format!("an ACL hides the children of {only}"))),
            [first, rest @ ..] => {
                Err(Exit::Denied.because(format!("ACLs hide the children of {first} and of {} more", rest.len())))
            }
        }
    }
}

impl Tree {
    pub fn run(self) -> Result<()> {
        let walk = Walk::of(&mut self.client.session()?, &self.path, self.depth.unwrap_or(usize::MAX))?;
        let above = self.path.trim_end_matches('/').len();
        let outline = walk.paths[1..].iter().map(|path| {
            let name = path.rsplit('/').next().unwrap_or(path);
            "  ".repeat(path[above..].matches('/').count()) + &printable(name)
        });
        match self.client.json {
            true => output::json(&json!(walk.paths))?,
            false => output::lines([printable(&self.path)].into_iter().chain(outline))?,
        }
        walk.check_is_whole()
    }
}

impl Get {
    pub fn run(self) -> Result<()> {
        if self.raw && io::stdout().is_terminal() {
            return Err(Exit::Usage.because("--raw is for a file or a pipe, since data could steer a terminal"));
        }
        let op = if self.stat { OpCode::EXISTS } else { OpCode::GET_DATA };
        let answer = self.client.session()?.ask(op, |out| out.put(&*self.path).put(false))?;
        let reply = answer.map_err(|code| refusal(code, &self.path))?;
        let input = &mut Reader::new(&reply);
        if self.stat {
            return output::fields(stat_fields(input.get()?), self.client.json);
        }
        let (data, stat): (&[u8], Stat) = (input.get()?, input.get()?);
        if self.client.json {
            let data = match str::from_utf8(data) {
                Ok(text) => ("data", json!(text)),
                Err(_) => ("dataBase64", json!(BASE64_STANDARD.encode(data))),
            };
            return output::json(&Value::from_iter([data, ("stat", Value::from_iter(stat_fields(stat)))]));
        }
        if self.raw || data.is_empty() {
            return output::bytes(data);
        }
        let text = output::printable_lines(data);
        output::line(text.strip_suffix('\n').unwrap_or(&text))?;
        if text.as_bytes() != data {
            output::note("Some bytes are shown as escapes. --raw and --json give them exactly.");
        }
        Ok(())
    }
}

/// Zxids and sessions are text, since many readers of JSON would round them.
pub fn stat_fields(stat: Stat) -> Vec<(&'static str, Value)> {
    vec![
        ("version", json!(stat.version)),
        ("cversion", json!(stat.cversion)),
        ("aversion", json!(stat.aversion)),
        ("czxid", json!(stat.czxid.to_string())),
        ("mzxid", json!(stat.mzxid.to_string())),
        ("pzxid", json!(stat.pzxid.to_string())),
        ("ctime", json!(stat.ctime)),
        ("mtime", json!(stat.mtime)),
        ("ephemeralOwner", json!(stat.ephemeral_owner.to_string())),
        ("dataLength", json!(stat.data_length)),
        ("numChildren", json!(stat.num_children)),
    ]
}

impl Watch {
    /// It ends with its connection, since nothing could tell what happened in a gap.
    pub fn run(self) -> Result<()> {
        let mut session = self.client.session()?;
        let answer = session.ask(OpCode::ADD_WATCH, |out| out.put(&*self.path).put(i32::from(self.recursive)))?;
        answer.map_err(|code| refusal(code, &self.path))?;
        output::note(format_args!("Watching {}.", printable(&self.path)));
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let event = session.next_event()?;
            let kind = match event.kind {
                1 => "created",
                2 => "deleted",
                3 => "changed",
                4 => "children",
                _ => "other",
            };
            let zxid = event.zxid.map(|zxid| zxid.to_string());
            match self.client.json {
                true => output::json(&json!({ "event": kind, "path": event.path, "zxid": zxid }))?,
                false => {
                    output::line(format_args!("{} {kind} {}", zxid.unwrap_or("-".into()), printable(&event.path)))?
                }
            }
        }
        Ok(())
    }
}
