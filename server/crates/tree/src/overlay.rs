//! The tree as it will be once the transactions in flight commit.

use std::collections::{VecDeque, hash_map};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use smallvec::SmallVec;
use smol_str::SmolStr;
use zabra_wire::{SessionId, Zxid};

use crate::node::{ContentHash, Meta};
use crate::{Acl, Tree, footprint};

/// Room for more edits than this is given back once none is in flight.
const USUAL_EDITS: usize = 1 << 14;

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

/// A node's state, or its absence, after one step of a transaction.
#[derive(Debug)]
struct Edit {
    zxid: Zxid,
    hash: u64,
    path: SmallVec<[u8; 64]>,
    sketch: Option<Sketch>,
}

#[derive(Debug)]
pub(crate) struct Overlay {
    /// Every edit in flight, oldest first. Each has a serial number, which is `retired` for the first.
    edits: VecDeque<Edit>,
    retired: usize,
    /// The serial number of each path's latest edit.
    latest: HashTable<usize>,
    hasher: RandomState,
    /// The ephemerals that each session has created in flight, oldest first.
    ephemerals: HashMap<SessionId, VecDeque<SmolStr>>,
    ephemeral_edits: VecDeque<(Zxid, SessionId)>,
    digest: u64,
    /// For each edit of the transaction being prepared, the one that it hides.
    undo: Vec<Option<usize>>,
    digest_before: u64,
    /// What the transaction being prepared adds to the tree's memory.
    growth: isize,
}

impl Overlay {
    pub fn over(tree: &Tree) -> Self {
        Self {
            edits: VecDeque::new(),
            retired: 0,
            latest: HashTable::new(),
            hasher: RandomState::default(),
            ephemerals: HashMap::default(),
            ephemeral_edits: VecDeque::new(),
            digest: tree.digest(),
            undo: Vec::new(),
            digest_before: tree.digest(),
            growth: 0,
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub fn growth(&self) -> isize {
        self.growth
    }

    pub fn get(&self, tree: &Tree, path: &str) -> Option<Sketch> {
        let edit = |serial: &usize| &self.edits[serial - self.retired];
        match self.latest.find(self.hasher.hash_one(path), |serial| *edit(serial).path == *path.as_bytes()) {
            Some(serial) => edit(serial).sketch.clone(),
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
        self.growth += footprint::growth(path, old, new.as_ref());
        if let (None, Some(session)) = (old, new.as_ref().and_then(|new| new.meta.owner.session())) {
            self.ephemerals.entry(session).or_default().push_back(path.into());
            self.ephemeral_edits.push_back((zxid, session));
        }
        let (hash, path, serial) = (self.hasher.hash_one(path), path.as_bytes(), self.retired + self.edits.len());
        let edit = |serial: &usize| &self.edits[serial - self.retired];
        let entry = self.latest.entry(hash, |serial| *edit(serial).path == *path, |serial| edit(serial).hash);
        self.undo.push(if let Entry::Occupied(hidden) = &entry { Some(*hidden.get()) } else { None });
        entry.insert(serial);
        self.edits.push_back(Edit { zxid, hash, path: SmallVec::from_slice(path), sketch: new });
    }

    /// Puts the edits since the last call beyond [`Self::discard`].
    pub fn keep(&mut self) {
        self.undo.clear();
        (self.digest_before, self.growth) = (self.digest, 0);
    }

    /// Takes back the edits since the last [`Self::keep`].
    pub fn discard(&mut self) {
        for hidden in self.undo.drain(..).rev() {
            let edit = self.edits.pop_back().expect("nothing retires while a transaction is prepared");
            let serial = self.retired + self.edits.len();
            let entry = self.latest.find_entry(edit.hash, |latest| *latest == serial).expect("the last is the latest");
            match hidden {
                Some(hidden) => *entry.into_mut() = hidden,
                None => drop(entry.remove()),
            }
        }
        (self.digest, self.growth) = (self.digest_before, 0);
    }

    /// Forgets what the tree now holds.
    pub fn retire(&mut self, applied: Zxid) {
        while let Some(edit) = self.edits.pop_front_if(|edit| edit.zxid <= applied) {
            if let Ok(entry) = self.latest.find_entry(edit.hash, |latest| *latest == self.retired) {
                entry.remove();
            }
            self.retired += 1;
        }
        if self.edits.is_empty() && self.edits.capacity() > USUAL_EDITS {
            (self.edits, self.latest) = (VecDeque::new(), HashTable::new());
        }
        while let Some((_, session)) = self.ephemeral_edits.pop_front_if(|(zxid, _)| *zxid <= applied) {
            if let hash_map::Entry::Occupied(mut paths) = self.ephemerals.entry(session) {
                paths.get_mut().pop_front();
                if paths.get().is_empty() {
                    paths.remove();
                }
            }
        }
    }
}
