//! Watches. A watcher is a connection.

use std::collections::{BTreeMap, hash_set};
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;
use zabra_wire::client::EventKind;

use crate::path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    /// Set by exists and getData.
    Data = 1,
    Children = 2,
    /// Hears what both of those do, and stays.
    Persistent = 4,
    /// Hears what a data watch on any node from here down would, and stays.
    Recursive = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch<'a> {
    pub kind: WatchKind,
    pub path: &'a str,
}

/// A set of [`WatchKind`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WatchKinds(u8);

impl WatchKinds {
    pub const ANY: Self = Self(u8::MAX);
    const LASTING: Self = Self::of(&[WatchKind::Persistent, WatchKind::Recursive]);

    const fn of(kinds: &[WatchKind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(*first as u8 | Self::of(rest).0),
        }
    }

    fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Returns those that were there.
    fn take(&mut self, kinds: Self) -> Self {
        let taken = self.0 & kinds.0;
        self.0 &= !taken;
        Self(taken)
    }
}

impl From<WatchKind> for WatchKinds {
    fn from(kind: WatchKind) -> Self {
        Self(kind as u8)
    }
}

#[derive(Debug, Default)]
struct Counts {
    all: usize,
    /// While this is zero, an event need not look above its own path.
    recursive: usize,
    /// Persistent and recursive ones.
    lasting: usize,
}

impl Counts {
    fn add(&mut self, kinds: WatchKinds) {
        self.all += kinds.0.count_ones() as usize;
        self.recursive += usize::from(kinds.intersects(WatchKind::Recursive.into()));
        self.lasting += (kinds.0 & WatchKinds::LASTING.0).count_ones() as usize;
    }

    fn subtract(&mut self, kinds: WatchKinds) {
        self.all -= kinds.0.count_ones() as usize;
        self.recursive -= usize::from(kinds.intersects(WatchKind::Recursive.into()));
        self.lasting -= (kinds.0 & WatchKinds::LASTING.0).count_ones() as usize;
    }
}

/// The paths that one watcher watches.
#[derive(Debug, Default)]
struct Paths {
    set: HashSet<SmolStr>,
    bytes: usize,
}

impl Paths {
    /// What the two tables spend on a watch, beyond its path.
    const OVERHEAD: usize = 200;

    fn insert(&mut self, path: SmolStr) {
        let bytes = path.len() + Self::OVERHEAD;
        self.bytes += if self.set.insert(path) { bytes } else { 0 };
    }

    fn remove(&mut self, path: &str) {
        self.bytes -= if self.set.remove(path) { path.len() + Self::OVERHEAD } else { 0 };
        if is_sparse(self.set.len(), self.set.capacity()) {
            self.set.shrink_to_fit();
        }
    }
}

/// Whether a table should give memory back.
fn is_sparse(length: usize, capacity: usize) -> bool {
    capacity > 64 && length < capacity / 8
}

#[derive(Debug)]
pub struct Watches<W> {
    by_path: HashMap<SmolStr, BTreeMap<W, WatchKinds>>,
    by_watcher: HashMap<W, Paths>,
    /// Watchers that have gone, each with the paths at which it is still listed.
    departed: Vec<(W, hash_set::IntoIter<SmolStr>)>,
    counts: Counts,
}

impl<W> Default for Watches<W> {
    fn default() -> Self {
        let (by_path, by_watcher) = Default::default();
        Self { by_path, by_watcher, departed: Vec::new(), counts: Counts::default() }
    }
}

impl<W: Copy + Ord + Hash> Watches<W> {
    pub fn count(&self) -> usize {
        self.counts.all
    }

    /// The most watchers that can hear of change after change, without asking again.
    pub fn lasting_audience(&self) -> usize {
        self.counts.lasting.min(self.by_watcher.len())
    }

    /// In no order.
    pub fn paths_of(&self, watcher: W) -> impl Iterator<Item = &str> {
        self.by_watcher.get(&watcher).into_iter().flat_map(|paths| &paths.set).map(SmolStr::as_str)
    }

    pub fn path_count_of(&self, watcher: W) -> usize {
        self.by_watcher.get(&watcher).map_or(0, |paths| paths.set.len())
    }

    /// Roughly the memory that this watcher's watches take.
    pub fn bytes_of(&self, watcher: W) -> usize {
        self.by_watcher.get(&watcher).map_or(0, |paths| paths.bytes)
    }

    pub fn add(&mut self, watcher: W, watch: Watch<'_>) {
        let path = self.by_path.get_key_value(watch.path).map_or_else(|| watch.path.into(), |(path, _)| path.clone());
        let held = self.by_path.entry(path.clone()).or_default().entry(watcher).or_default();
        if !held.intersects(watch.kind.into()) {
            held.0 |= watch.kind as u8;
            self.counts.add(watch.kind.into());
            self.by_watcher.entry(watcher).or_default().insert(path);
        }
    }

    pub fn contains(&self, watcher: W, path: &str, kinds: WatchKinds) -> bool {
        self.by_path.get(path).and_then(|watchers| watchers.get(&watcher)).is_some_and(|held| held.intersects(kinds))
    }

    /// Whether there was any to remove.
    pub fn remove(&mut self, watcher: W, path: &str, kinds: WatchKinds) -> bool {
        let Some(watchers) = self.by_path.get_mut(path) else { return false };
        let Some(held) = watchers.get_mut(&watcher) else { return false };
        let removed = held.take(kinds);
        self.counts.subtract(removed);
        if held.0 == 0 {
            watchers.remove(&watcher);
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
            self.by_watcher.entry(watcher).and_modify(|paths| paths.remove(path));
        }
        removed.0 != 0
    }

    /// Its watches may be millions, so they still count and fire until [`Self::tidy`] has come to them.
    pub fn remove_watcher(&mut self, watcher: W) {
        self.departed.extend(self.by_watcher.remove(&watcher).map(|paths| (watcher, paths.set.into_iter())));
    }

    pub fn is_tidy(&self) -> bool {
        self.departed.is_empty()
    }

    /// Removes up to `limit` watches of watchers that have gone.
    pub fn tidy(&mut self, limit: usize) {
        for _ in 0..limit {
            let Some((watcher, paths)) = self.departed.last_mut() else { break };
            match (*watcher, paths.next()) {
                (watcher, Some(path)) => drop(self.remove(watcher, &path, WatchKinds::ANY)),
                (_, None) => drop(self.departed.pop()),
            }
        }
        if is_sparse(self.by_path.len(), self.by_path.capacity()) {
            self.by_path.shrink_to_fit();
        }
    }

    /// Names each watcher that hears of an event once, in order, and uses up the one-shot watches among them.
    /// Returns how many watchers it has looked at.
    pub fn fire(&mut self, event: EventKind, path: &str, notify: impl FnMut(W)) -> usize {
        if self.counts.recursive == 0 || event == EventKind::ChildrenChanged {
            return self.fire_at(event, path, notify);
        }
        let (mut hearers, mut above) = (Vec::new(), path);
        let mut looked_at = self.fire_at(event, path, |watcher| hearers.push(watcher));
        while let Some((parent, _)) = path::split(above).filter(|_| above != "/") {
            above = parent;
            let watchers = self.by_path.get(above).into_iter().flatten().inspect(|_| looked_at += 1);
            hearers.extend(watchers.filter(|(_, held)| held.intersects(WatchKind::Recursive.into())).map(|(id, _)| id));
        }
        hearers.sort_unstable();
        hearers.dedup();
        hearers.into_iter().for_each(notify);
        looked_at
    }

    fn fire_at(&mut self, event: EventKind, path: &str, mut notify: impl FnMut(W)) -> usize {
        use WatchKind::{Children, Data, Persistent, Recursive};
        let Some(watchers) = self.by_path.get_mut(path) else { return 0 };
        let looked_at = watchers.len();
        let hearing = match event {
            EventKind::Created | EventKind::DataChanged => const { WatchKinds::of(&[Data, Persistent, Recursive]) },
            EventKind::ChildrenChanged => const { WatchKinds::of(&[Children, Persistent]) },
            EventKind::Deleted => WatchKinds::ANY,
        };
        let used_up = WatchKinds(hearing.0 & const { WatchKinds::of(&[Data, Children]) }.0);
        watchers.retain(|watcher, held| {
            if held.intersects(hearing) {
                self.counts.subtract(held.take(used_up));
                notify(*watcher);
            }
            if held.0 == 0
                && let Some(paths) = self.by_watcher.get_mut(watcher)
            {
                paths.remove(path);
            }
            held.0 != 0
        });
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
        looked_at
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
    fn lasting_watches_stay_and_a_watcher_hears_once() {
        let mut watches = watched();
        for (watcher, kind, path) in [
            (1, WatchKind::Recursive, "/"),
            (3, WatchKind::Recursive, "/a"),
            (4, WatchKind::Persistent, "/a"),
            (5, WatchKind::Persistent, "/"),
        ] {
            watches.add(watcher, Watch { kind, path });
        }
        assert_eq!(fire(&mut watches, EventKind::ChildrenChanged), [1, 4]);
        assert_eq!(fire(&mut watches, EventKind::Deleted), [1, 2, 3, 4]);
        assert_eq!(fire(&mut watches, EventKind::Created), [1, 3, 4]);
        assert!(!watches.remove(3, "/a", WatchKind::Persistent.into()));
        assert!(watches.remove(3, "/a", WatchKind::Recursive.into()));
        assert_eq!(watches.lasting_audience(), 3);
        watches.remove_watcher(1);
        watches.tidy(usize::MAX);
        assert_eq!((watches.count(), watches.counts.recursive), (2, 0));
    }

    #[test]
    fn a_deletion_is_one_event_for_both_kinds() {
        let mut watches = watched();
        watches.remove_watcher(2);
        watches.tidy(usize::MAX);
        assert_eq!(watches.count(), 2);
        assert_eq!(fire(&mut watches, EventKind::Deleted), [1]);
        assert_eq!(watches.count(), 0);
    }
}
