//! Reads.

use std::ops::Bound;

use zabra_wire::client::{EventKind, MultiHeader, Request, SetWatches};
use zabra_wire::{AclEntry, Encode, ErrorCode, Identity, OpCode, Perms, Put, Reader, SessionId, Stat};

use crate::node::Node;
use crate::sorted::Named;
use crate::{Tree, Watch, WatchKind, auth, put_reply};

/// A multiRead fails once its results have passed this, since a small request can ask for gigabytes.
const MAX_MULTI_READ: usize = 16 << 20;
const STAT_LENGTH: usize = 68;

/// What a read has led to, beyond the reply that it has appended.
#[derive(Default)]
pub struct Answer<'a> {
    pub watch: Option<Watch<'a>>,
    /// With this, nothing was appended: the reply is a header without an error, and then this.
    pub long: Option<LongBody<'a>>,
    /// [`crate::Acl::checks`] of the node's ACL.
    pub acl_checks: usize,
}

/// The body of a reply, not yet encoded. Two with the same path, opcode and Stat have the same bytes.
pub struct LongBody<'a> {
    pub path: &'a str,
    pub op: OpCode,
    node: Node,
}

impl LongBody<'_> {
    pub fn stat(&self) -> Stat {
        self.node.stat()
    }

    pub fn length(&self) -> usize {
        shown_length(&self.node, self.op)
    }

    /// The encoder holds the node as it is now, and so needs no lock on the tree.
    pub fn into_encoder(self) -> impl FnOnce() -> Vec<u8> + Send + 'static {
        let (length, Self { op, node, .. }) = (self.length(), self);
        move || {
            let mut out = Vec::with_capacity(length);
            put_node(&node, op, &mut out);
            out
        }
    }
}

impl Tree {
    /// Appends the reply to a request for which [`OpCode::is_read`] holds, and returns the watch that it sets.
    pub fn read<'a>(&self, request: &Request<'a>, identities: &[Identity], out: &mut Vec<u8>) -> Option<Watch<'a>> {
        self.read_unless_long(request, identities, usize::MAX, out).watch
    }

    /// As [`Self::read`], but data or a listing of at least `long` bytes is left to the caller.
    #[inline]
    pub fn read_unless_long<'a>(
        &self,
        request: &Request<'a>,
        identities: &[Identity],
        long: usize,
        out: &mut Vec<u8>,
    ) -> Answer<'a> {
        let (start, mut answer) = (out.len(), Answer::default());
        put_reply(out, request.xid, self.zxid, |out| self.put_answer(request, identities, long, out, &mut answer));
        if answer.long.is_some() {
            out.truncate(start);
        }
        answer
    }

    /// How long the body of the reply to a read, a multiRead or a getEphemerals would be now. The last is a guess.
    pub fn reply_length(&self, request: &Request<'_>, session: SessionId) -> usize {
        const USUAL_PATH: usize = 64;
        let input = &mut Reader::new(request.body);
        match request.op {
            OpCode::MULTI_READ => multi_read_items(*input).map(|(op, path)| self.shown_length_at(path, op)).sum(),
            OpCode::GET_EPHEMERALS => self.ephemeral_count_of(session) * USUAL_PATH,
            op => input.get().map_or(0, |path| self.shown_length_at(path, op)),
        }
    }

    fn shown_length_at(&self, path: &str, op: OpCode) -> usize {
        self.node(path).map_or(0, |node| shown_length(node, op))
    }

    /// The body of the reply to a multiRead. Each item fails for itself, and sets no watch.
    pub fn put_multi_read(
        &self,
        input: &mut Reader<'_>,
        identities: &[Identity],
        out: &mut Vec<u8>,
    ) -> Result<(), ErrorCode> {
        // First, so that the usual way of asking for too much costs no memory at all.
        let mut length = 0;
        for (op, path) in multi_read_items(*input) {
            if length > MAX_MULTI_READ {
                return Err(ErrorCode::BAD_ARGUMENTS);
            }
            length += self.readable(path, identities).map_or(0, |node| shown_length(node, op));
        }
        let start = out.len();
        while let MultiHeader { op, done: false, .. } = input.get()? {
            if !matches!(op, OpCode::GET_DATA | OpCode::GET_CHILDREN) {
                return Err(ErrorCode::MARSHALLING_ERROR);
            }
            if out.len() - start > MAX_MULTI_READ {
                return Err(ErrorCode::BAD_ARGUMENTS);
            }
            let (path, _watch): (&str, bool) = (input.get()?, input.get()?);
            match self.readable(path, identities) {
                Ok(node) => put_node(node, op, out.put(MultiHeader::new(op, ErrorCode::OK))),
                Err(error) => drop(out.put(MultiHeader::new(OpCode::ERROR, error)).put(error)),
            }
        }
        out.put(MultiHeader::END);
        Ok(())
    }

    /// The body of the reply to a getEphemerals. The prefix is plain text, and need not end where a name does.
    pub fn put_ephemerals(&self, session: SessionId, prefix: &str, out: &mut Vec<u8>) {
        let prefix = if matches!(prefix.trim(), "" | "/") { "" } else { prefix };
        let all = self.ephemerals(session);
        let from_prefix = all.range::<_, str>((Bound::Included(prefix), Bound::Unbounded)).map(|path| path.as_str());
        let paths: Vec<_> = from_prefix.take_while(|path| path.starts_with(prefix)).collect();
        out.put(&paths[..]);
    }

    fn readable(&self, path: &str, identities: &[Identity]) -> Result<&Node, ErrorCode> {
        let node = self.node(path).ok_or(ErrorCode::NO_NODE)?;
        node.acl.require(Perms::READ, identities).map(|()| node)
    }

    fn put_answer<'a>(
        &self,
        request: &Request<'a>,
        identities: &[Identity],
        long: usize,
        out: &mut Vec<u8>,
        answer: &mut Answer<'a>,
    ) -> Result<(), ErrorCode> {
        let input = &mut Reader::new(request.body);
        match request.op {
            OpCode::PING => return Ok(()),
            OpCode::GET_ACL => return put_acl(self.node(input.get()?).ok_or(ErrorCode::NO_NODE)?, identities, out),
            OpCode::GET_ALL_CHILDREN_NUMBER => {
                out.put(self.readable(input.get()?, identities)?.descendants());
                return Ok(());
            }
            _ => {}
        }
        let (path, wants_watch): (&str, bool) = (input.get()?, input.get()?);
        let lists_children = matches!(request.op, OpCode::GET_CHILDREN | OpCode::GET_CHILDREN2);
        let kind = if lists_children { WatchKind::Children } else { WatchKind::Data };
        let wanted_watch = wants_watch.then_some(Watch { kind, path });
        let Some(node) = self.node(path) else {
            if request.op == OpCode::EXISTS {
                if path.contains('\0') {
                    return Err(ErrorCode::BAD_ARGUMENTS);
                }
                answer.watch = wanted_watch;
            }
            return Err(ErrorCode::NO_NODE);
        };
        answer.acl_checks = node.acl.checks();
        node.acl.require(Perms::READ, identities)?;
        answer.watch = wanted_watch;
        if shown_length(node, request.op) < long {
            put_node(node, request.op, out);
        } else {
            answer.long = Some(LongBody { path, op: request.op, node: node.clone() });
        }
        Ok(())
    }

    /// Sorts a reconnected client's watches: each comes with the event that it missed, or is still to fire.
    ///
    /// As with any event, one about a node that the client may not read is dropped with its watch.
    pub fn catch_up<'a>(
        &self,
        held: &SetWatches<'a>,
        identities: &[Identity],
    ) -> impl Iterator<Item = (Watch<'a>, Option<EventKind>)> {
        let seen = held.last_zxid_seen;
        let data = held.data.iter().map(move |&path| {
            let missed = self
                .node(path)
                .map_or(Some(EventKind::Deleted), |node| (node.meta.mzxid > seen).then_some(EventKind::DataChanged));
            (Watch { kind: WatchKind::Data, path }, missed)
        });
        let exists = held
            .exists
            .iter()
            .map(|&path| (Watch { kind: WatchKind::Data, path }, self.node(path).map(|_| EventKind::Created)));
        let children = held.children.iter().map(move |&path| {
            let missed = self.node(path).map_or(Some(EventKind::Deleted), |node| {
                (node.meta.pzxid > seen).then_some(EventKind::ChildrenChanged)
            });
            (Watch { kind: WatchKind::Children, path }, missed)
        });
        // These are told nothing of what they missed.
        let persistent = held.persistent.iter().map(|&path| (Watch { kind: WatchKind::Persistent, path }, None));
        let recursive = held.recursive.iter().map(|&path| (Watch { kind: WatchKind::Recursive, path }, None));
        data.chain(exists).chain(children).chain(persistent).chain(recursive).filter(|(watch, missed)| {
            missed.is_none() || self.node(watch.path).is_none_or(|node| node.acl.allows(Perms::READ, identities))
        })
    }
}

/// The opcode and the path of each, as far as they can be read.
fn multi_read_items(mut input: Reader<'_>) -> impl Iterator<Item = (OpCode, &str)> {
    std::iter::from_fn(move || match (input.get(), input.get(), input.get::<bool>()) {
        (Ok(MultiHeader { op, done: false, .. }), Ok(path), Ok(_watch)) => Some((op, path)),
        _ => None,
    })
}

/// The length of what a read shows of a node.
#[inline]
fn shown_length(node: &Node, op: OpCode) -> usize {
    let listing = || 4 + node.children.as_ref().map_or(0, |children| 4 * children.len() + children.name_bytes());
    match op {
        OpCode::GET_DATA => 4 + node.data_length() + STAT_LENGTH,
        OpCode::GET_CHILDREN => listing(),
        OpCode::GET_CHILDREN2 => listing() + STAT_LENGTH,
        OpCode::GET_ACL => 4 + node.acl.length() + STAT_LENGTH,
        _ => STAT_LENGTH,
    }
}

/// What an exists, a getData or a getChildren shows of a node.
fn put_node(node: &Node, op: OpCode, out: &mut Vec<u8>) {
    if op == OpCode::GET_DATA {
        out.put(node.data());
    } else if op != OpCode::EXISTS {
        out.put(node.child_count() as i32);
        if let Some(children) = &node.children {
            children.for_each(&mut |child| Some(child.name()).encode(out));
        }
    }
    if op != OpCode::GET_CHILDREN {
        out.put(node.stat());
    }
}

/// Only an admin sees the hashes of passwords.
fn put_acl(node: &Node, identities: &[Identity], out: &mut Vec<u8>) -> Result<(), ErrorCode> {
    if node.acl.allows(Perms::ADMIN, identities) {
        out.put(node.acl.entries());
    } else {
        node.acl.require(Perms::READ, identities)?;
        let mask = |entry: &AclEntry| match entry.identity.id.split_once(':') {
            Some((user, _)) if entry.identity.scheme == auth::DIGEST => {
                AclEntry { perms: entry.perms, identity: Identity::new(auth::DIGEST, format!("{user}:x")) }
            }
            _ => entry.clone(),
        };
        out.put(&node.acl.entries().iter().map(mask).collect::<Vec<_>>()[..]);
    }
    out.put(node.stat());
    Ok(())
}
