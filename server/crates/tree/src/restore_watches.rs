//! Restoring the watches of a client that has reconnected, as a setWatches asks.
//!
//! Watches belong to a connection, so the client lists them again on the next connection, with the last zxid that it
//! saw. A one-shot watch whose node has changed since then fires at once.

use zabra_wire::Perms;
use zabra_wire::client::{EventKind, SetWatches};

use crate::auth::Caller;
use crate::{Tree, Watch, WatchKind};

/// What becomes of one watch that a client has listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoredWatch<'a> {
    /// The watch has not fired, and is to be set again.
    Set(Watch<'a>),
    /// The client has missed this event, which uses the watch up.
    Fired { kind: EventKind, path: &'a str },
}

impl Tree {
    /// Decides about each watch, in the order of the request.
    ///
    /// As with any event, a missed event about a node that the client may not read is dropped, and its watch with it.
    pub fn restore_watches<'a>(
        &self,
        held: &SetWatches<'a>,
        caller: Caller<'_>,
    ) -> impl Iterator<Item = RestoredWatch<'a>> {
        use RestoredWatch::{Fired, Set};
        let seen = held.last_zxid_seen;
        let data = held.data.iter().map(move |&path| match self.node(path) {
            None => Fired { kind: EventKind::Deleted, path },
            Some(node) if node.meta.mzxid > seen => Fired { kind: EventKind::DataChanged, path },
            Some(_) => Set(Watch { kind: WatchKind::Data, path }),
        });
        let exists = held.exists.iter().map(|&path| match self.node(path) {
            Some(_) => Fired { kind: EventKind::Created, path },
            None => Set(Watch { kind: WatchKind::Data, path }),
        });
        let children = held.children.iter().map(move |&path| match self.node(path) {
            None => Fired { kind: EventKind::Deleted, path },
            Some(node) if node.meta.pzxid > seen => Fired { kind: EventKind::ChildrenChanged, path },
            Some(_) => Set(Watch { kind: WatchKind::Children, path }),
        });
        // Persistent watches are told nothing of what they missed.
        let persistent = held.persistent.iter().map(|&path| Set(Watch { kind: WatchKind::Persistent, path }));
        let recursive = held.recursive.iter().map(|&path| Set(Watch { kind: WatchKind::Recursive, path }));
        data.chain(exists).chain(children).chain(persistent).chain(recursive).filter(move |restored| match restored {
            Set(_) => true,
            Fired { path, .. } => self.node(path).is_none_or(|node| node.acl.allows(Perms::READ, caller)),
        })
    }
}
