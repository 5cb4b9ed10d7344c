//! Bringing the nodes of many writes into the cache together.
//!
//! A lookup is a chain of a dozen pointers, and waits for memory at each cold one. Here many lookups go in step, and
//! each asks for what it needs next while the others move. It is only a hint, so it guesses and compares no name.

use crate::Tree;
use crate::children::{Fence, Page};
use crate::node::Node;

const CACHE_LINE: usize = 64;

/// Asks for the memory of `length` bytes from `start`, without waiting for it.
#[inline]
pub(crate) fn prefetch<T>(start: *const T, length: usize) {
    let start = start.cast::<u8>();
    for offset in (0..length + start.addr() % CACHE_LINE).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    }
}

#[inline]
fn fetched<T>(value: &T) -> &T {
    prefetch(value, size_of::<T>());
    value
}

/// What a lookup has asked for, and reads next.
#[derive(Clone, Copy)]
enum Next<'a> {
    Node(&'a Node),
    Page(&'a Page),
    Heads(&'a Page),
    Fence(&'a Fence),
    Child(&'a Node),
}

#[derive(Clone, Copy)]
struct Lookup<'a> {
    next: Next<'a>,
    name: &'a [u8],
    /// The path below that name.
    rest: &'a [u8],
}

impl Lookup<'_> {
    #[inline]
    fn step(&mut self) -> Option<()> {
        self.next = match self.next {
            Next::Node(node) => {
                let path = self.rest.get(1..)?;
                let end = path.iter().position(|byte| *byte == b'/').unwrap_or(path.len());
                (self.name, self.rest) = path.split_at(end);
                Next::Page(fetched(&**node.children.as_ref()?).root())
            }
            Next::Page(page) => {
                match page {
                    Page::Leaf(nodes) => nodes.prefetch(),
                    Page::Branch(_, fences) => fences.prefetch(),
                }
                Next::Heads(page)
            }
            Next::Heads(Page::Leaf(nodes)) => {
                // A create writes where the name would be.
                let place = nodes.items().get(nodes.guess_place(self.name)..)?;
                prefetch(place.as_ptr(), 1);
                Next::Child(place.first()?)
            }
            Next::Heads(Page::Branch(first, fences)) => match fences.guess_latest(self.name) {
                Some(fence) => Next::Fence(fetched(fence)),
                None => Next::Page(fetched(&**first)),
            },
            Next::Fence(fence) => Next::Page(fetched(fence.page())),
            Next::Child(node) => {
                node.prefetch(self.rest.is_empty());
                Next::Node(node)
            }
        };
        Some(())
    }
}

impl Tree {
    /// How many paths one call of [`Self::warm`] takes.
    pub const WARM_BATCH: usize = 32;

    /// Makes the next lookups of these paths quicker. Any bytes will do.
    pub fn warm<'a>(&self, paths: impl Iterator<Item = &'a [u8]>) {
        let mut lookups = [Lookup { next: Next::Node(&self.root), name: &[], rest: &[] }; Self::WARM_BATCH];
        let mut count = lookups.iter_mut().zip(paths).map(|(lookup, path)| lookup.rest = path).count();
        // One alone has nothing to overlap with.
        while count > 1 {
            let mut index = 0;
            while index < count {
                if lookups[index].step().is_some() {
                    index += 1;
                } else {
                    count -= 1;
                    lookups[index] = lookups[count];
                }
            }
        }
    }
}
