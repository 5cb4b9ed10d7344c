//! One-shot watches. A watcher is a connection.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;
use zabra_wire::client::EventKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    /// Set by exists and getData.
    Data = 1,
    Children = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch<'a> {
    pub kind: WatchKind,
    pub path: &'a str,
}

/// A set of [`WatchKind`]s.
type Kinds = u8;

#[derive(Debug)]
pub struct Watches<W> {
    by_path: HashMap<SmolStr, BTreeMap<W, Kinds>>,
    by_watcher: HashMap<W, HashSet<SmolStr>>,
    count: usize,
}

impl<W> Default for Watches<W> {
    fn default() -> Self {
        Self { by_path: HashMap::default(), by_watcher: HashMap::default(), count: 0 }
    }
}

impl<W: Copy + Ord + Hash> Watches<W> {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, watcher: W, watch: Watch<'_>) {
        let path = self.by_path.get_key_value(watch.path).map_or_else(|| watch.path.into(), |(path, _)| path.clone());
        let kinds = self.by_path.entry(path.clone()).or_default().entry(watcher).or_default();
        self.count += usize::from(*kinds & watch.kind as Kinds == 0);
        *kinds |= watch.kind as Kinds;
        self.by_watcher.entry(watcher).or_default().insert(path);
    }

    /// Uses up the watches that an event fires, and names each of their watchers once.
    pub fn fire(&mut self, event: EventKind, path: &str, mut notify: impl FnMut(W)) {
        let Some(watchers) = self.by_path.get_mut(path) else { return };
        let fired = match event {
            EventKind::Created | EventKind::DataChanged => WatchKind::Data as Kinds,
            EventKind::ChildrenChanged => WatchKind::Children as Kinds,
            EventKind::Deleted => Kinds::MAX,
        };
        watchers.retain(|watcher, kinds| {
            if *kinds & fired != 0 {
                self.count -= (*kinds & fired).count_ones() as usize;
                *kinds &= !fired;
                notify(*watcher);
            }
            if *kinds == 0
                && let Some(paths) = self.by_watcher.get_mut(watcher)
            {
                paths.remove(path);
            }
            *kinds != 0
        });
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
    }

    pub fn remove_watcher(&mut self, watcher: W) {
        for path in self.by_watcher.remove(&watcher).unwrap_or_default() {
            if let Entry::Occupied(mut watchers) = self.by_path.entry(path) {
                self.count -= watchers.get_mut().remove(&watcher).unwrap_or(0).count_ones() as usize;
                if watchers.get().is_empty() {
                    watchers.remove();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fire(watches: &mut Watches<u8>, event: EventKind) -> Vec<u8> {
        let mut fired = Vec::new();
        watches.fire(event, "/a", |watcher| fired.push(watcher));
        fired
    }

    fn watched() -> Watches<u8> {
        let mut watches = Watches::default();
        for (watcher, kind) in
            [(1, WatchKind::Data), (1, WatchKind::Data), (1, WatchKind::Children), (2, WatchKind::Data)]
        {
            watches.add(watcher, Watch { kind, path: "/a" });
        }
        watches
    }

    #[test]
    fn a_watch_fires_once_and_leaves_the_other_kind() {
        let mut watches = watched();
        assert_eq!(fire(&mut watches, EventKind::DataChanged), [1, 2]);
        assert_eq!(fire(&mut watches, EventKind::DataChanged), []);
        assert_eq!(fire(&mut watches, EventKind::ChildrenChanged), [1]);
        assert_eq!((watches.count(), watches.by_path.len()), (0, 0));
    }

    #[test]
    fn a_deletion_is_one_event_for_both_kinds() {
        let mut watches = watched();
        watches.remove_watcher(2);
        assert_eq!(watches.count(), 2);
        assert_eq!(fire(&mut watches, EventKind::Deleted), [1]);
        assert_eq!(watches.count(), 0);
    }
}
