//! Bringing the nodes of many writes into the cache together.
//!
//! A lookup is a chain of a dozen pointers, and waits for memory at each cold one. Here many lookups go in step, and
//! each asks for what it needs next while the others move. It is only a hint, so it guesses and compares no name.

use smallvec::SmallVec;

use crate::children::{Fence, Page};
use crate::node::Node;
use crate::{Tree, path};

const CACHE_LINE: usize = 64;

/// Asks for the memory of `length` bytes from `start`, without waiting for it.
#[inline]
pub(crate) fn prefetch<T>(start: *const T, length: usize) {
    let (mut line, end) = (start.cast::<u8>().map_addr(|at| at & !(CACHE_LINE - 1)), start.addr() + length);
    while line.addr() < end {
        branches::prefetch_read_data::<_, 0>(line);
        line = line.wrapping_add(CACHE_LINE);
    }
}

#[inline]
fn fetched<T>(value: &T) -> &T {
    prefetch(value, size_of::<T>());
    value
}

/// The first name in a path, and the path below it.
#[inline]
fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    let names = path.get(1..).unwrap_or_default();
    names.split_at(path::name_length(names))
}

/// Each method reads what the one before has asked for. Those that return `None` end the lookup.
struct Lookup<'a> {
    page: &'a Page,
    name: &'a [u8],
    rest: &'a [u8],
    /// How many of the page's names come before `name`.
    place: usize,
    /// The node called `name`, when `rest` leads on.
    parent: Option<&'a Node>,
}

impl<'a> Lookup<'a> {
    #[inline]
    fn below(parent: &'a Node, path: &'a [u8]) -> Option<Self> {
        let (name, rest) = split_first(path);
        Some(Self { page: fetched(&**parent.children.as_ref()?).root(), name, rest, place: 0, parent: None })
    }

    #[inline]
    fn open_page(&self) {
        match self.page {
            Page::Leaf(nodes) => nodes.prefetch(),
            Page::Branch(_, fences) => fences.prefetch(),
        }
    }

    #[inline]
    fn search_page(&mut self) {
        match self.page {
            Page::Leaf(nodes) => {
                self.place = nodes.guess_place(self.name);
                // Even past the end, since a create writes there.
                prefetch(nodes.items().as_ptr().wrapping_add(self.place), 1);
            }
            Page::Branch(_, fences) => {
                self.place = fences.guess_place(self.name);
                prefetch(fences.items().as_ptr().wrapping_add(self.place.saturating_sub(1)), 1);
            }
        }
    }

    #[inline]
    fn leave_page(&mut self) -> Option<()> {
        match self.page {
            Page::Leaf(nodes) => {
                let (node, is_target) = (nodes.items().get(self.place)?, self.rest.is_empty());
                node.prefetch(is_target);
                self.parent = Some(node);
                (!is_target).then_some(())
            }
            Page::Branch(first, fences) => {
                self.page = fetched(fences.items()[..self.place].last().map_or(&**first, Fence::page));
                Some(())
            }
        }
    }

    #[inline]
    fn enter_parent(&mut self) -> Option<()> {
        if let Some(parent) = self.parent {
            *self = Self::below(parent, self.rest)?;
        }
        Some(())
    }
}

impl Tree {
    /// How many paths one call of [`Self::warm`] takes.
    pub const WARM_BATCH: usize = 32;

    /// Makes the next lookups of these paths quicker. Any bytes will do.
    pub fn warm<'a>(&self, paths: impl Iterator<Item = &'a [u8]>) {
        let paths: SmallVec<[_; Self::WARM_BATCH]> = paths.take(Self::WARM_BATCH).collect();
        // One alone has nothing to overlap with.
        let Some((first, others @ [_, ..])) = paths.split_first() else { return };
        // The way that all share is walked once.
        let (mut top, mut shared) = (&self.root, 0);
        while let (name, [_, ..]) = split_first(&first[shared..])
            && others.iter().all(|path| path.starts_with(&first[..shared + name.len() + 2]))
            && let Some(child) = top.children.as_ref().and_then(|children| children.get(name))
        {
            (top, shared) = (child, shared + name.len() + 1);
        }
        let mut lookups: SmallVec<[_; Self::WARM_BATCH]> =
            paths.iter().filter_map(|path| Lookup::below(top, &path[shared..])).collect();
        while !lookups.is_empty() {
            lookups.iter().for_each(Lookup::open_page);
            lookups.iter_mut().for_each(Lookup::search_page);
            lookups.retain(|lookup| lookup.leave_page().is_some());
            lookups.retain(|lookup| lookup.enter_parent().is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Acl;
    use crate::node::Meta;

    proptest! {
        #[test]
        fn no_path_leads_out_of_bounds(paths in prop::collection::vec("(/a)?(/[a0-9]{0,2}){0,3}a?", 0..40)) {
            let mut tree = Tree::default();
            let below = |parent: &'static str| (0..99).map(move |name| format!("{parent}/{name}"));
            for path in ["/a".into(), "/a/a".into()].into_iter().chain(below("")).chain(below("/a")).chain(below("/a/a")) {
                tree.insert(&path, Node::new(&path, None, Acl::OPEN, Meta::default()));
            }
            for batch in paths.chunks(2).chain([&paths[..]]) {
                tree.warm(batch.iter().map(String::as_bytes));
            }
        }
    }
}
