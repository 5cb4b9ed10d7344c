//! Answering reads from the committed tree.
//!
//! A reply is encoded straight into the caller's buffer. The exception is a long reply, which is returned as a
//! [`LongBody`], so that the caller can encode it once for many clients and without holding the tree's lock.

use std::ops::Bound;

use zabra_wire::client::{MultiHeader, NodeView, Read, ReadOp, ReadRequest, Request, RequestKind};
use zabra_wire::{AclEntry, Encode, ErrorCode, Identity, OpCode, Perms, Put, Reader, SessionId, Stat};

use crate::auth::Caller;
use crate::node::Node;
use crate::sorted::Named;
use crate::{Tree, Watch, WatchKind, auth, put_error_reply, put_reply};

/// A multiRead fails once its results have passed this length, since a small request can ask for gigabytes.
const MAX_MULTI_READ: usize = 16 << 20;
const STAT_LENGTH: usize = 68;

/// What a read leaves for the caller to do, beyond sending the reply that was appended.
#[derive(Default)]
pub struct ReadOutcome<'a> {
    /// The watch to set for the client.
    pub watch: Option<Watch<'a>>,
    /// If this is set, nothing was appended. The reply is a header without an error, followed by this body.
    pub long: Option<LongBody<'a>>,
    /// [`crate::Acl::checks`] of the node's ACL, as a measure of the work done.
    pub acl_checks: usize,
    /// Whether the reply says that the node's ACL forbids the read.
    pub is_denied: bool,
}

/// The body of a reply that is not yet encoded. Two bodies with the same path, view and Stat have the same bytes.
pub struct LongBody<'a> {
    pub path: &'a str,
    pub view: NodeView,
    node: Node,
}

impl LongBody<'_> {
    pub fn stat(&self) -> Stat {
        self.node.stat()
    }

    pub fn length(&self) -> usize {
        view_length(&self.node, self.view)
    }

    /// The encoder holds the node as it was read, and so needs no lock on the tree.
    pub fn into_encoder(self) -> impl FnOnce() -> Vec<u8> + Send + 'static {
        let length = self.length();
        let Self { view, node, .. } = self;
        move || {
            let mut out = Vec::with_capacity(length);
            put_view(&node, view, &mut out);
            out
        }
    }
}

impl Tree {
    /// Appends the whole reply to a [`RequestKind::Read`], and sets no watch. Any other request is unimplemented here.
    pub fn read(&self, request: &Request<'_>, caller: Caller<'_>, out: &mut Vec<u8>) {
        let Some(read) = request.as_read() else {
            put_error_reply(out, request.xid, self.zxid, ErrorCode::UNIMPLEMENTED);
            return;
        };
        self.read_unless_long(&read, caller, usize::MAX, out);
    }

    /// Appends the reply to a read, unless it would show data or a listing of at least `long` bytes.
    #[inline]
    pub fn read_unless_long<'a>(
        &self,
        request: &ReadRequest<'a>,
        caller: Caller<'_>,
        long: usize,
        out: &mut Vec<u8>,
    ) -> ReadOutcome<'a> {
        let start = out.len();
        let mut outcome = ReadOutcome::default();
        put_reply(out, request.xid, self.zxid, |out| {
            let result = self.put_read(request, caller, long, out, &mut outcome);
            result.inspect_err(|error| outcome.is_denied = *error == ErrorCode::NO_AUTH)
        });
        if outcome.long.is_some() {
            out.truncate(start);
        }
        outcome
    }

    /// Appends the body of the reply. An exists sets its watch in `outcome` even when it fails.
    fn put_read<'a>(
        &self,
        request: &ReadRequest<'a>,
        caller: Caller<'_>,
        long: usize,
        out: &mut Vec<u8>,
        outcome: &mut ReadOutcome<'a>,
    ) -> Result<(), ErrorCode> {
        match request.decode()? {
            Read::Ping => {}
            Read::GetAcl { path } => put_acl(self.node(path).ok_or(ErrorCode::NO_NODE)?, caller, out)?,
            Read::GetAllChildrenNumber { path } => self.readable(path, caller)?.descendants().encode(out),
            Read::Node { view, path, watch } => {
                let watch = watch.then_some(Watch { kind: watch_kind(view), path });
                let Some(node) = self.node(path) else {
                    // Only an exists can watch for a node to be created.
                    if view == NodeView::Stat {
                        if path.contains('\0') {
                            return Err(ErrorCode::BAD_ARGUMENTS);
                        }
                        outcome.watch = watch;
                    }
                    return Err(ErrorCode::NO_NODE);
                };
                outcome.acl_checks = node.acl.checks();
                node.acl.require(Perms::READ, caller)?;
                outcome.watch = watch;
                if view_length(node, view) < long {
                    put_view(node, view, out);
                } else {
                    outcome.long = Some(LongBody { path, view, node: node.clone() });
                }
            }
        }
        Ok(())
    }

    /// Appends the body of the reply to a multiRead. Each item succeeds or fails by itself, and none sets a watch.
    ///
    /// Returns whether an ACL has forbidden any item.
    pub fn put_multi_read(&self, body: &[u8], caller: Caller<'_>, out: &mut Vec<u8>) -> Result<bool, ErrorCode> {
        // Measuring comes first, so that the usual way of asking for too much costs no memory at all.
        let mut length = 0;
        for (op, path) in multi_read_items(body) {
            if length > MAX_MULTI_READ {
                return Err(ErrorCode::BAD_ARGUMENTS);
            }
            length += self.readable(path, caller).map_or(0, |node| item_length(node, op));
        }
        let start = out.len();
        let input = &mut Reader::new(body);
        let mut is_any_denied = false;
        while let MultiHeader { op, done: false, .. } = input.get()? {
            let RequestKind::Read(ReadOp::Node(view @ (NodeView::DataAndStat | NodeView::Children))) = op.kind() else {
                return Err(ErrorCode::MARSHALLING_ERROR);
            };
            if out.len() - start > MAX_MULTI_READ {
                return Err(ErrorCode::BAD_ARGUMENTS);
            }
            let path = input.get()?;
            let _watch: bool = input.get()?;
            match self.readable(path, caller) {
                Ok(node) => put_view(node, view, out.put(MultiHeader::new(op, ErrorCode::OK))),
                Err(error) => {
                    is_any_denied |= error == ErrorCode::NO_AUTH;
                    out.put(MultiHeader::new(OpCode::ERROR, error)).put(error);
                }
            }
        }
        out.put(MultiHeader::END);
        Ok(is_any_denied)
    }

    /// Appends the body of the reply to a getEphemerals. The prefix is plain text, and may end inside a name.
    pub fn put_ephemerals(&self, session: SessionId, prefix: &str, out: &mut Vec<u8>) {
        let prefix = if matches!(prefix.trim(), "" | "/") { "" } else { prefix };
        let all = self.ephemerals(session);
        let from_prefix = all.range::<_, str>((Bound::Included(prefix), Bound::Unbounded)).map(|path| path.as_str());
        let paths: Vec<_> = from_prefix.take_while(|path| path.starts_with(prefix)).collect();
        out.put(&paths[..]);
    }

    /// The length of the body of the reply, if the read were answered from this tree and passed its ACL.
    pub fn read_reply_length(&self, request: &ReadRequest<'_>) -> usize {
        request.path().and_then(|path| self.node(path)).map_or(0, |node| reply_length(node, request.op))
    }

    /// As [`Self::read_reply_length`], but zero unless the client may read the node.
    pub fn permitted_reply_length(&self, request: &ReadRequest<'_>, caller: Caller<'_>) -> usize {
        let node = request.path().and_then(|path| self.readable(path, caller).ok());
        node.map_or(0, |node| reply_length(node, request.op))
    }

    /// As [`Self::read_reply_length`], for a multiRead.
    pub fn multi_read_reply_length(&self, body: &[u8]) -> usize {
        multi_read_items(body).map(|(op, path)| self.node(path).map_or(0, |node| item_length(node, op))).sum()
    }

    /// A guess at the length of the reply to a getEphemerals.
    pub fn ephemerals_reply_length(&self, session: SessionId) -> usize {
        const USUAL_PATH: usize = 64;
        self.ephemeral_count_of(session) * USUAL_PATH
    }

    fn readable(&self, path: &str, caller: Caller<'_>) -> Result<&Node, ErrorCode> {
        let node = self.node(path).ok_or(ErrorCode::NO_NODE)?;
        node.acl.require(Perms::READ, caller)?;
        Ok(node)
    }
}

#[inline]
fn watch_kind(view: NodeView) -> WatchKind {
    match view {
        NodeView::Stat | NodeView::DataAndStat => WatchKind::Data,
        NodeView::Children | NodeView::ChildrenAndStat => WatchKind::Children,
    }
}

/// The opcode and the path of each item of a multiRead, up to the first item that cannot be decoded.
fn multi_read_items(body: &[u8]) -> impl Iterator<Item = (OpCode, &str)> {
    let mut input = Reader::new(body);
    std::iter::from_fn(move || {
        let MultiHeader { op, done: false, .. } = input.get().ok()? else { return None };
        let path = input.get().ok()?;
        let _watch: bool = input.get().ok()?;
        Some((op, path))
    })
}

/// The length of the result for one item of a multiRead, whose opcode has not been checked yet.
fn item_length(node: &Node, op: OpCode) -> usize {
    if let RequestKind::Read(read) = op.kind() { reply_length(node, read) } else { STAT_LENGTH }
}

fn reply_length(node: &Node, op: ReadOp) -> usize {
    match op {
        ReadOp::Node(view) => view_length(node, view),
        ReadOp::GetAcl => 4 + node.acl.length() + STAT_LENGTH,
        // An upper bound is good enough for these.
        ReadOp::Ping | ReadOp::GetAllChildrenNumber => STAT_LENGTH,
    }
}

/// The length of what [`put_view`] appends.
#[inline]
fn view_length(node: &Node, view: NodeView) -> usize {
    let listing = || 4 + node.children.as_ref().map_or(0, |children| 4 * children.len() + children.name_bytes());
    match view {
        NodeView::Stat => STAT_LENGTH,
        NodeView::DataAndStat => 4 + node.data_length() + STAT_LENGTH,
        NodeView::Children => listing(),
        NodeView::ChildrenAndStat => listing() + STAT_LENGTH,
    }
}

fn put_view(node: &Node, view: NodeView, out: &mut Vec<u8>) {
    match view {
        NodeView::Stat => {}
        NodeView::DataAndStat => node.data().encode(out),
        NodeView::Children | NodeView::ChildrenAndStat => {
            out.put(node.child_count() as i32);
            if let Some(children) = &node.children {
                children.for_each(&mut |child| Some(child.name()).encode(out));
            }
        }
    }
    if view != NodeView::Children {
        out.put(node.stat());
    }
}

/// Appends the body of the reply to a getACL. Only a client with the admin permission sees the hashes of passwords.
fn put_acl(node: &Node, caller: Caller<'_>, out: &mut Vec<u8>) -> Result<(), ErrorCode> {
    if node.acl.allows(Perms::ADMIN, caller) {
        out.put(node.acl.entries());
    } else {
        node.acl.require(Perms::READ, caller)?;
        let masked: Vec<_> = node.acl.entries().iter().map(without_password_hash).collect();
        out.put(&masked[..]);
    }
    out.put(node.stat());
    Ok(())
}

fn without_password_hash(entry: &AclEntry) -> AclEntry {
    match entry.identity.id.split_once(':') {
        Some((user, _)) if entry.identity.scheme == auth::DIGEST => {
            AclEntry { perms: entry.perms, identity: Identity::new(auth::DIGEST, format!("{user}:x")) }
        }
        _ => entry.clone(),
    }
}
