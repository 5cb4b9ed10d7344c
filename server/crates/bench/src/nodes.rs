//! The nodes that are worked on, and the requests for them.

use clap::Args;
use zabra_wire::client::ANY_VERSION;
use zabra_wire::{AclEntry, OpCode, Put, put_frame};

static ZEROS: [u8; 1 << 20] = [0; _];

#[derive(Args)]
pub struct Nodes {
    #[arg(long, global = true, default_value = "/zabra-bench")]
    pub root: String,
    /// How many nodes there are
    #[arg(long, global = true, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..10_000_000_000))]
    nodes: u64,
    /// How many parents they are dealt out to
    #[arg(long, global = true, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..100_000))]
    parents: u64,
    /// The bytes in each
    #[arg(long, global = true, default_value_t = 100, value_parser = clap::value_parser!(u32).range(..1_000_000))]
    pub size: u32,
}

/// Appends the next request under the given xid and returns its type, until there are no more.
pub trait Requests: FnMut(&mut Vec<u8>, i32) -> Option<OpCode> {}

impl<F: FnMut(&mut Vec<u8>, i32) -> Option<OpCode>> Requests for F {}

/// Below the root: a parent, and in it a node.
type Place = (Option<u64>, Option<u64>);
pub const ROOT: Place = (None, None);

impl Nodes {
    pub fn create_parents(&self) -> impl Requests {
        self.each(OpCode::CREATE, self.parent_places())
    }

    pub fn create(&self) -> impl Requests {
        self.each(OpCode::CREATE, (0..self.nodes).map(|index| self.place(index)))
    }

    pub fn delete(&self) -> impl Requests {
        self.each(OpCode::DELETE, (0..self.nodes).map(|index| self.place(index)))
    }

    pub fn delete_parents(&self) -> impl Requests {
        self.each(OpCode::DELETE, self.parent_places().rev())
    }

    pub fn mix(&self, percent_reads: u64, watch: bool) -> impl Requests {
        let mut state = 1_u64;
        let mut below = move |limit: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            ((u128::from(state) * u128::from(limit)) >> 64) as u64
        };
        move |out: &mut Vec<u8>, xid| {
            let op = if below(100) < percent_reads { OpCode::GET_DATA } else { OpCode::SET_DATA };
            self.put_request(out, xid, op, self.place(below(self.nodes)), watch);
            Some(op)
        }
    }

    fn each(&self, op: OpCode, mut places: impl Iterator<Item = Place>) -> impl Requests {
        move |out: &mut Vec<u8>, xid| {
            places.next().map(|place| self.put_request(out, xid, op, place, false)).and(Some(op))
        }
    }

    fn parent_places(&self) -> impl DoubleEndedIterator<Item = Place> {
        [ROOT].into_iter().chain((0..self.parents).map(|parent| (Some(parent), None)))
    }

    fn place(&self, index: u64) -> Place {
        (Some(index % self.parents), Some(index))
    }

    pub fn put_request(&self, out: &mut Vec<u8>, xid: i32, op: OpCode, (parent, node): Place, watch: bool) {
        let data = Some(&ZEROS[..self.size as usize]);
        put_frame(out, |out| {
            put_frame(out.put(xid).put(op), |path| {
                path.extend_from_slice(self.root.as_bytes());
                parent.inspect(|parent| put_name::<5>(path, b"/p", *parent));
                node.inspect(|node| put_name::<10>(path, b"/node-", *node));
            });
            match op {
                OpCode::CREATE => out.put(data).put(&[AclEntry::OPEN][..]).put(0),
                OpCode::SET_DATA => out.put(data).put(ANY_VERSION),
                OpCode::DELETE => out.put(ANY_VERSION),
                _ => out.put(watch),
            };
        });
    }
}

/// `format!` would cost more than a server spends on a read.
fn put_name<const DIGITS: usize>(out: &mut Vec<u8>, prefix: &[u8], mut number: u64) {
    let mut digits = [b'0'; DIGITS];
    for digit in digits.iter_mut().rev() {
        (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
    }
    out.extend_from_slice(prefix);
    out.extend_from_slice(&digits);
}
