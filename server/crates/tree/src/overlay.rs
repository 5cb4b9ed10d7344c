//! The tree as it will be once the transactions in flight commit.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use smol_str::SmolStr;
use zabra_wire::{SessionId, Zxid};

use crate::node::{ContentHash, Meta};
use crate::{Acl, Tree};

/// All that checking a write needs to know of a node.
#[derive(Clone, Debug)]
pub(crate) struct Sketch {
    pub meta: Meta,
    pub acl: Acl,
    pub content: ContentHash,
    /// As it was when last put in the overlay or the tree.
    pub digest: u32,
    pub data_length: usize,
    pub children: usize,
}

/// A node's latest state, or its absence, and the transaction that made it so.
type Latest = (Zxid, Option<Sketch>);

#[derive(Debug)]
pub(crate) struct Overlay {
    nodes: HashMap<SmolStr, Latest>,
    /// Every edit in flight, oldest first.
    edits: VecDeque<(Zxid, SmolStr)>,
    /// The ephemerals that each session has created in flight, oldest first.
    ephemerals: HashMap<SessionId, VecDeque<SmolStr>>,
    ephemeral_edits: VecDeque<(Zxid, SessionId)>,
    digest: u64,
    /// How to take back the transaction being prepared.
    undo: Vec<(SmolStr, Option<Latest>)>,
    digest_before: u64,
}

impl Overlay {
    pub fn over(tree: &Tree) -> Self {
        Self {
            nodes: HashMap::default(),
            edits: VecDeque::new(),
            ephemerals: HashMap::default(),
            ephemeral_edits: VecDeque::new(),
            digest: tree.digest(),
            undo: Vec::new(),
            digest_before: tree.digest(),
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn get(&self, tree: &Tree, path: &str) -> Option<Sketch> {
        match self.nodes.get(path) {
            Some((_, sketch)) => sketch.clone(),
            None => tree.node(path).map(|node| Sketch {
                meta: node.meta,
                acl: node.acl.clone(),
                content: node.content,
                digest: node.digest,
                data_length: node.data_length(),
                children: node.child_count(),
            }),
        }
    }

    /// Paths that may be the session's ephemerals. Some may have gone since, and some may repeat.
    pub fn possible_ephemerals(&self, tree: &Tree, session: SessionId) -> Vec<SmolStr> {
        tree.ephemerals(session)
            .into_iter()
            .chain(self.ephemerals.get(&session).into_iter().flatten().cloned())
            .collect()
    }

    pub fn replace(&mut self, zxid: Zxid, path: &str, old: Option<&Sketch>, mut new: Option<Sketch>) {
        if let Some(new) = &mut new {
            new.digest = new.content.digest(path, &new.meta);
        }
        let digest = |sketch: Option<&Sketch>| sketch.map_or(0, |sketch| sketch.digest.into());
        self.digest = self.digest.wrapping_sub(digest(old)).wrapping_add(digest(new.as_ref()));
        let path = SmolStr::new(path);
        if let (None, Some(session)) = (old, new.as_ref().and_then(|new| new.meta.owner.session())) {
            self.ephemerals.entry(session).or_default().push_back(path.clone());
            self.ephemeral_edits.push_back((zxid, session));
        }
        let previous = self.nodes.insert(path.clone(), (zxid, new));
        self.undo.push((path, previous));
    }

    /// Makes the edits since the last call part of transaction `zxid`.
    pub fn keep(&mut self, zxid: Zxid) {
        self.edits.extend(self.undo.drain(..).map(|(path, _)| (zxid, path)));
        self.digest_before = self.digest;
    }

    /// Takes back the edits since the last [`Self::keep`].
    pub fn discard(&mut self) {
        for (path, previous) in self.undo.drain(..).rev() {
            match previous {
                Some(previous) => self.nodes.insert(path, previous),
                None => self.nodes.remove(&path),
            };
        }
        self.digest = self.digest_before;
    }

    /// Forgets what the tree now holds.
    pub fn retire(&mut self, applied: Zxid) {
        while let Some((_, path)) = self.edits.pop_front_if(|(zxid, _)| *zxid <= applied) {
            if let Entry::Occupied(latest) = self.nodes.entry(path)
                && latest.get().0 <= applied
            {
                latest.remove();
            }
        }
        while let Some((_, session)) = self.ephemeral_edits.pop_front_if(|(zxid, _)| *zxid <= applied) {
            if let Entry::Occupied(mut paths) = self.ephemerals.entry(session) {
                paths.get_mut().pop_front();
                if paths.get().is_empty() {
                    paths.remove();
                }
            }
        }
    }
}
