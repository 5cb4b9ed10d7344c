//! `zabra quota`: reads and writes the nodes below `/zookeeper/quota`, as zkCli does.

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};
use zabra_tree::quota_nodes::{self, BYTES, COUNT, LIMITS, Limits, STATS, TOP};
use zabra_wire::client::{ANY_VERSION, Operation};
use zabra_wire::{ErrorCode, OPEN_ACL, OpCode, Put, Reader, Stat};

use super::exit::Exit;
use super::output::{self, FormatArgs};
use super::read::parse_node_path;
use super::session::{Session, refusal};
use super::target::SessionArgs;
use super::walk::Subtree;

#[derive(Subcommand)]
pub enum Quota {
    /// List every quota, with its usage
    List(List),
    /// Show the quota that a node counts towards, which is its own or an ancestor's
    Get(Get),
    /// Set limits on a node and its descendants. Limits that are not named stay as they are
    Set(Set),
    /// Remove a node's quota
    Delete(Delete),
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
pub struct Get {
    /// The node, which need not exist
    #[arg(value_parser = parse_node_path)]
    path: String,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("limit").required(true).multiple(true))]
pub struct Set {
    /// The node at the top of the subtree
    #[arg(value_parser = parse_quota_root)]
    path: String,
    /// Log a warning past this many nodes, counting the top. `none` removes a limit
    #[arg(long, group = "limit", value_name = "COUNT", value_parser = parse_limit)]
    soft_nodes: Option<Limit>,
    /// Refuse writes past this many nodes
    #[arg(long, group = "limit", value_name = "COUNT", value_parser = parse_limit)]
    hard_nodes: Option<Limit>,
    /// Log a warning past this much data, such as 500000 or 64Mi
    #[arg(long, group = "limit", value_name = "BYTES", value_parser = parse_limit)]
    soft_bytes: Option<Limit>,
    /// Refuse writes past this much data
    #[arg(long, group = "limit", value_name = "BYTES", value_parser = parse_limit)]
    hard_bytes: Option<Limit>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Args)]
pub struct Delete {
    /// The node that has the quota
    #[arg(value_parser = parse_quota_root)]
    path: String,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    session: SessionArgs,
}

/// The value of a flag: a number, or `none`.
#[derive(Clone, Copy)]
struct Limit(Option<i64>);

fn parse_limit(text: &str) -> Result<Limit, &'static str> {
    const UNITS: [(&str, u64); 6] =
        [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30), ("k", 1_000), ("M", 1_000_000), ("G", 1_000_000_000)];
    if text == "none" {
        return Ok(Limit(None));
    }
    let with_unit = UNITS.iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit)));
    let (digits, unit) = with_unit.unwrap_or((text, 1));
    let number: u64 =
        digits.parse().map_err(|_| "a limit is none, or a whole number that may end in k, M, G, Ki, Mi or Gi")?;
    let limit = number.checked_mul(unit).and_then(|limit| i64::try_from(limit).ok());
    Ok(Limit(Some(limit.ok_or("that is too large")?)))
}

fn parse_quota_root(text: &str) -> Result<String, &'static str> {
    let path = parse_node_path(text)?;
    if path == "/" || path == "/zookeeper" || path.starts_with("/zookeeper/") {
        return Err("servers keep no quota on /, on /zookeeper or below /zookeeper");
    }
    if path.split('/').any(|name| name == LIMITS || name == STATS) {
        return Err("the names zookeeper_limits and zookeeper_stats are reserved for the quotas' own nodes");
    }
    Ok(path)
}

impl Quota {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List(command) => command.run(),
            Self::Get(command) => command.run(),
            Self::Set(command) => command.run(),
            Self::Delete(command) => command.run(),
        }
    }
}

/// One quota, as its nodes describe it.
struct Stored {
    path: String,
    limits: Limits,
    /// The version of the node that holds the limits.
    version: i32,
    /// The usage is unknown if its node is missing.
    nodes: Option<i64>,
    bytes: Option<i64>,
}

impl Stored {
    /// Returns `None` if `path` has no quota of its own.
    fn read(session: &mut Session, path: &str) -> Result<Option<Self>> {
        let Some((limits, stat)) = data_of(session, &quota_nodes::path_of(path, LIMITS))? else { return Ok(None) };
        let usage = data_of(session, &quota_nodes::path_of(path, STATS))?.map(|(data, _)| data).unwrap_or_default();
        Ok(Some(Self {
            path: path.to_owned(),
            limits: Limits::parse(&limits),
            version: stat.version,
            nodes: quota_nodes::field(&usage, COUNT),
            bytes: quota_nodes::field(&usage, BYTES),
        }))
    }

    /// The quota of `path` itself, or else that of its nearest ancestor.
    fn nearest(session: &mut Session, path: &str) -> Result<Option<Self>> {
        for candidate in upwards_from(path) {
            if let Some(quota) = Self::read(session, candidate)? {
                return Ok(Some(quota));
            }
        }
        Ok(None)
    }

    /// As on the servers, a hard limit takes the place of a soft one.
    fn is_exceeded(&self) -> bool {
        let Limits { soft_nodes, hard_nodes, soft_bytes, hard_bytes } = self.limits;
        let is_past = |used, limit: Option<i64>| limit.is_some() && used > limit;
        is_past(self.nodes, hard_nodes.or(soft_nodes)) || is_past(self.bytes, hard_bytes.or(soft_bytes))
    }

    fn to_json(&self) -> Value {
        let Limits { soft_nodes, hard_nodes, soft_bytes, hard_bytes } = self.limits;
        json!({
            "path": self.path,
            "nodes": { "used": self.nodes, "soft": soft_nodes, "hard": hard_nodes },
            "bytes": { "used": self.bytes, "soft": soft_bytes, "hard": hard_bytes },
            "exceeded": self.is_exceeded(),
        })
    }

    fn print(self, format: &FormatArgs) -> Result<()> {
        if format.json { output::json(&self.to_json()) } else { print_table(&[self]) }
    }
}

fn print_table(quotas: &[Stored]) -> Result<()> {
    let mut rows = vec![["PATH", "NODES", "SOFT", "HARD", "BYTES", "SOFT", "HARD", ""].map(String::from)];
    for quota in quotas {
        rows.push([
            quota.path.clone(),
            output::cell(quota.nodes),
            output::cell(quota.limits.soft_nodes),
            output::cell(quota.limits.hard_nodes),
            output::cell(quota.bytes),
            output::cell(quota.limits.soft_bytes),
            output::cell(quota.limits.hard_bytes),
            if quota.is_exceeded() { "exceeded" } else { "" }.into(),
        ]);
    }
    output::table(rows)
}

/// `path` and then its ancestors, without the root.
fn upwards_from(path: &str) -> impl Iterator<Item = &str> {
    let ancestors = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
    [path].into_iter().chain(ancestors).filter(|path| path.len() > 1)
}

fn data_of(session: &mut Session, path: &str) -> Result<Option<(Vec<u8>, Stat)>> {
    let body = match session.read(OpCode::GET_DATA, path)? {
        Ok(body) => body,
        Err(ErrorCode::NO_NODE) => return Ok(None),
        Err(code) => return Err(refusal(code, path)),
    };
    let mut reader = Reader::new(&body);
    Ok(Some((reader.get::<&[u8]>()?.to_vec(), reader.get()?)))
}

/// The paths that have quotas, as far as `mirror` and the nodes below it tell.
fn quota_roots_in(mirror: &Subtree) -> impl Iterator<Item = &str> {
    mirror.paths.iter().filter_map(|path| quota_nodes::quota_root_of(path, LIMITS))
}

impl List {
    fn run(self) -> Result<()> {
        let mut session = self.session.open()?;
        let mirror = Subtree::walk(&mut session, TOP, usize::MAX)?;
        mirror.check_is_complete()?;
        let mut quotas = Vec::new();
        for path in quota_roots_in(&mirror) {
            quotas.extend(Stored::read(&mut session, path)?);
        }
        if self.format.json {
            output::json(&Value::from_iter(quotas.iter().map(Stored::to_json)))
        } else {
            print_table(&quotas)
        }
    }
}

impl Get {
    fn run(self) -> Result<()> {
        let quota = Stored::nearest(&mut self.session.open()?, &self.path)?;
        quota.ok_or_else(|| Exit::NoNode.because(format!("{}: no quota covers it", self.path)))?.print(&self.format)
    }
}

impl Set {
    fn run(self) -> Result<()> {
        let mut session = self.session.open()?;
        if let Some(quota) = Stored::read(&mut session, &self.path)? {
            self.update_limits(&mut session, &quota)?;
        } else {
            self.check_is_free(&mut session)?;
            self.create_limits(&mut session)?;
        }
        // A server counts the subtree when this node is created. A run that was broken off may have left it out.
        create_if_missing(&mut session, &quota_nodes::path_of(&self.path, STATS), "count=0,bytes=0")?;
        let quota = Stored::read(&mut session, &self.path)?;
        let quota = quota.ok_or_else(|| Exit::Conflict.because("another client has removed the quota meanwhile"))?;
        self.note_limits_without_effect(quota.limits)?;
        quota.print(&self.format)
    }

    fn applied_to(&self, old: Limits) -> Limits {
        let choose = |given: Option<Limit>, old| given.map_or(old, |limit| limit.0);
        Limits {
            soft_nodes: choose(self.soft_nodes, old.soft_nodes),
            hard_nodes: choose(self.hard_nodes, old.hard_nodes),
            soft_bytes: choose(self.soft_bytes, old.soft_bytes),
            hard_bytes: choose(self.hard_bytes, old.hard_bytes),
        }
    }

    /// Fails if another client has changed the limits since they were read, whose change would be lost otherwise.
    fn update_limits(&self, session: &mut Session, quota: &Stored) -> Result<()> {
        let path = quota_nodes::path_of(&self.path, LIMITS);
        let text = self.applied_to(quota.limits).to_string();
        let operation = Operation::SetData { path: &path, data: Some(text.as_bytes()), version: quota.version };
        session.request(OpCode::SET_DATA, |out| out.put(&operation))?.map_err(|code| refusal(code, &path))?;
        Ok(())
    }

    /// A write counts only towards the nearest quota above it. So of two nested quotas, the outer one would be wrong.
    fn check_is_free(&self, session: &mut Session) -> Result<()> {
        // An `exists` that an ACL forbids has found the node too.
        if session.read(OpCode::EXISTS, &self.path)? == Err(ErrorCode::NO_NODE) {
            return Err(refusal(ErrorCode::NO_NODE, &self.path));
        }
        let nested = |other: &str| Exit::Conflict.because(format!("{other} has a quota, and quotas cannot be nested"));
        if let Some(above) = Stored::nearest(session, &self.path)? {
            return Err(nested(&above.path));
        }
        let mirror = match Subtree::walk(session, &format!("{TOP}{}", self.path), usize::MAX) {
            Err(error) if Exit::of(&error) == Exit::NoNode => return Ok(()),
            walked => walked?,
        };
        mirror.check_is_complete()?;
        quota_roots_in(&mirror).next().map_or(Ok(()), |below| Err(nested(below)))
    }

    fn create_limits(&self, session: &mut Session) -> Result<()> {
        for path in Vec::from_iter(upwards_from(&self.path)).into_iter().rev() {
            create_if_missing(session, &format!("{TOP}{path}"), "")?;
        }
        let path = quota_nodes::path_of(&self.path, LIMITS);
        create(session, &path, &self.applied_to(Limits::default()).to_string())?.map_err(|code| refusal(code, &path))
    }

    fn note_limits_without_effect(&self, limits: Limits) -> Result<()> {
        match self.session.own_config()? {
            Some(config) if config.replica.features.rules.enforce_quota => {}
            Some(_) => output::note("This server only counts the usage. The limits need enforceQuota=true in zoo.cfg."),
            None => output::note("The limits hold only if the servers have enforceQuota=true in zoo.cfg."),
        }
        if limits.hard_nodes.and(limits.soft_nodes).is_some() || limits.hard_bytes.and(limits.soft_bytes).is_some() {
            output::note("Where there is a hard limit, servers ignore the soft limit on the same figure.");
        }
        Ok(())
    }
}

/// The node is open to everyone, as zkCli leaves it.
fn create(session: &mut Session, path: &str, text: &str) -> Result<Result<(), ErrorCode>> {
    let operation = Operation::Create { path, data: Some(text.as_bytes()), acl: OPEN_ACL[..].into(), flags: 0 };
    Ok(session.request(OpCode::CREATE, |out| out.put(&operation))?.map(drop))
}

/// Looks first, because a server checks the parent's ACL even for a node that exists.
fn create_if_missing(session: &mut Session, path: &str, text: &str) -> Result<()> {
    if session.read(OpCode::EXISTS, path)? != Err(ErrorCode::NO_NODE) {
        return Ok(());
    }
    match create(session, path, text)? {
        Ok(()) | Err(ErrorCode::NODE_EXISTS) => Ok(()),
        Err(code) => Err(refusal(code, path)),
    }
}

impl Delete {
    fn run(self) -> Result<()> {
        let mut session = self.session.open()?;
        let mut had_quota = false;
        for name in [LIMITS, STATS] {
            let path = quota_nodes::path_of(&self.path, name);
            match delete(&mut session, &path)? {
                Ok(()) => had_quota = true,
                Err(ErrorCode::NO_NODE) => {}
                Err(code) => return Err(refusal(code, &path)),
            }
        }
        if !had_quota {
            return Err(Exit::NoNode.because(format!("{}: it has no quota of its own", self.path)));
        }
        // The mirror's nodes go too, up to the first that another quota needs.
        for path in upwards_from(&self.path) {
            if delete(&mut session, &format!("{TOP}{path}"))?.is_err() {
                break;
            }
        }
        if self.format.json {
            output::json(&json!({ "deleted": self.path }))?;
        }
        Ok(())
    }
}

fn delete(session: &mut Session, path: &str) -> Result<Result<(), ErrorCode>> {
    Ok(session.request(OpCode::DELETE, |out| out.put(Operation::Delete { path, version: ANY_VERSION }))?.map(drop))
}
