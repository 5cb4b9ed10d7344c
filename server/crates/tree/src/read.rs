//! Reads.

use zabra_wire::client::{EventKind, ReplyHeader, Request, SetWatches};
use zabra_wire::{AclEntry, ErrorCode, Identity, OpCode, Perms, Put, Reader, put_frame};

use crate::node::Node;
use crate::{Tree, Watch, WatchKind, auth, put_error_reply};

impl Tree {
    /// Appends the reply to a request for which [`OpCode::is_read`] holds, and returns the watch that it sets.
    pub fn read<'a>(&self, request: &Request<'a>, identities: &[Identity], out: &mut Vec<u8>) -> Option<Watch<'a>> {
        let start = out.len();
        let mut watch = None;
        let answered = put_frame(out, |out| {
            out.put(ReplyHeader { xid: request.xid, zxid: self.zxid, error: ErrorCode::OK });
            self.put_answer(request, identities, out, &mut watch)
        });
        if let Err(error) = answered {
            out.truncate(start);
            put_error_reply(out, request.xid, self.zxid, error);
        }
        watch
    }

    fn put_answer<'a>(
        &self,
        request: &Request<'a>,
        identities: &[Identity],
        out: &mut Vec<u8>,
        watch: &mut Option<Watch<'a>>,
    ) -> Result<(), ErrorCode> {
        let input = &mut Reader::new(request.body);
        match request.op {
            OpCode::PING => return Ok(()),
            OpCode::GET_ACL => return put_acl(self.node(input.get()?).ok_or(ErrorCode::NO_NODE)?, identities, out),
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
                *watch = wanted_watch;
            }
            return Err(ErrorCode::NO_NODE);
        };
        node.acl.require(Perms::READ, identities)?;
        *watch = wanted_watch;
        if request.op == OpCode::GET_DATA {
            out.put(node.data.as_deref());
        } else if lists_children {
            out.put(node.child_count() as i32);
            for name in node.children.iter().flat_map(|children| children.keys()) {
                out.put(name.as_str());
            }
        }
        if request.op != OpCode::GET_CHILDREN {
            out.put(node.stat());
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
        data.chain(exists).chain(children).filter(|(watch, missed)| {
            missed.is_none() || self.node(watch.path).is_none_or(|node| node.acl.allows(Perms::READ, identities))
        })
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
