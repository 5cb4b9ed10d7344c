//! A survey's table of paths, which stays small however many different paths clients ask for.

use std::cmp::Reverse;

use foldhash::HashMap;
use zabra_tree::Tree;
use zabra_tree::auth::Caller;
use zabra_wire::client::{MultiHeader, Operation, ReadOp, ReadRequest, Request, RequestKind, WatchOp, WriteOp};
use zabra_wire::{DecodeError, Reader, split_frame};

use super::SurveyPlan;
use crate::shard::input::LENGTH_PREFIX;
use crate::shard::stats::Workload;

/// When the table has this many paths, the less busy half is forgotten.
const MAX_PATHS: usize = 4096;
/// A longer path is cut to this many bytes, and marked with [`CUT`].
const MAX_PATH_BYTES: usize = 256;
const CUT: char = '…';

pub(super) struct PathTable {
    plan: SurveyPlan,
    paths: HashMap<String, Workload>,
}

/// The requests that one sample holds, and what is needed to tell the length of their replies.
struct Sample<'a> {
    table: &'a mut PathTable,
    weight: u64,
    tree: &'a Tree,
    caller: Caller<'a>,
    paths_seen: usize,
}

impl PathTable {
    pub fn new(plan: SurveyPlan) -> Self {
        Self { plan, paths: HashMap::default() }
    }

    /// Counts each path in these whole frames `weight` times, and returns how many paths they name.
    pub fn add_requests(&mut self, mut frames: &[u8], weight: u64, tree: &Tree, caller: Caller<'_>) -> usize {
        let mut sample = Sample { table: self, weight, tree, caller, paths_seen: 0 };
        while let Ok(Some((frame, rest))) = split_frame(frames, usize::MAX) {
            // A malformed request gets its error elsewhere, and counts only as far as it can be read.
            let _ = sample.add_request(frame);
            frames = rest;
        }
        sample.paths_seen
    }

    fn add(&mut self, path: &str, workload: Workload) {
        let path = ancestor(path, self.plan.depth);
        let shortened;
        let path = if path.len() > MAX_PATH_BYTES {
            shortened = format!("{}{CUT}", &path[..path.floor_char_boundary(MAX_PATH_BYTES)]);
            &shortened
        } else {
            path
        };
        if let Some(known) = self.paths.get_mut(path) {
            *known += workload;
            return;
        }
        if self.paths.len() >= MAX_PATHS {
            let busiest = self.take_busiest(MAX_PATHS / 2);
            self.paths.extend(busiest);
        }
        self.paths.insert(path.to_owned(), workload);
    }

    /// Empties the table, and returns its busiest paths in no particular order.
    fn take_busiest(&mut self, count: usize) -> Vec<(String, Workload)> {
        let mut paths: Vec<_> = self.paths.drain().collect();
        if paths.len() > count {
            paths.select_nth_unstable_by_key(count, |(_, workload)| Reverse((self.plan.weigh)(workload)));
            paths.truncate(count);
        }
        paths
    }

    pub fn into_busiest(mut self) -> Vec<(String, Workload)> {
        let weigh = self.plan.weigh;
        let mut paths = self.take_busiest(self.plan.rows);
        paths.retain(|(_, workload)| weigh(workload) > 0);
        paths.sort_by_key(|(_, workload)| Reverse(weigh(workload)));
        paths
    }
}

impl Sample<'_> {
    fn add_request(&mut self, frame: &[u8]) -> Result<(), DecodeError> {
        let Request { op, body, .. } = Reader::new(frame).get()?;
        let input = &mut Reader::new(body);
        let length = LENGTH_PREFIX + frame.len();
        match op.kind() {
            RequestKind::Read(ReadOp::Ping) => {}
            RequestKind::Read(op) => self.add_read(input.get()?, length, self.reply_length(op, body)),
            RequestKind::Sync | RequestKind::Watch(WatchOp::Add | WatchOp::Check | WatchOp::Remove) => {
                self.add_read(input.get()?, length, 0);
            }
            RequestKind::Write(WriteOp::Single | WriteOp::SetAcl) => self.add_write(input.get()?, length),
            RequestKind::Write(WriteOp::Multi) => self.add_multi(input)?,
            RequestKind::MultiRead => self.add_multi_read(input)?,
            // These name no node.
            RequestKind::Write(WriteOp::Reconfig | WriteOp::CloseSession)
            | RequestKind::Watch(WatchOp::Set | WatchOp::Set2)
            | RequestKind::GetEphemerals
            | RequestKind::ServerWrite(_)
            | RequestKind::Auth(_)
            | RequestKind::WhoAmI
            | RequestKind::Unknown => {}
        }
        Ok(())
    }

    fn add_multi(&mut self, input: &mut Reader<'_>) -> Result<(), DecodeError> {
        while let MultiHeader { op, done: false, .. } = input.get()? {
            let body = input.rest();
            let operation = Operation::decode(op, input)?;
            let path = Reader::new(body).get()?;
            let length = body.len() - input.rest().len();
            if let Operation::Check { .. } = operation {
                self.add_read(path, length, 0);
            } else {
                self.add_write(path, length);
            }
        }
        Ok(())
    }

    fn add_multi_read(&mut self, input: &mut Reader<'_>) -> Result<(), DecodeError> {
        while let MultiHeader { op, done: false, .. } = input.get()? {
            let RequestKind::Read(op) = op.kind() else { break };
            let body = input.rest();
            let path = input.get()?;
            let _watch: bool = input.get()?;
            self.add_read(path, body.len() - input.rest().len(), self.reply_length(op, body));
        }
        Ok(())
    }

    fn reply_length(&self, op: ReadOp, body: &[u8]) -> usize {
        self.tree.permitted_reply_length(&ReadRequest { xid: 0, op, body }, self.caller)
    }

    fn add_read(&mut self, path: &str, bytes_in: usize, bytes_out: usize) {
        self.add(path, Workload { reads: 1, writes: 0, bytes_in: bytes_in as u64, bytes_out: bytes_out as u64 });
    }

    fn add_write(&mut self, path: &str, bytes_in: usize) {
        self.add(path, Workload { reads: 0, writes: 1, bytes_in: bytes_in as u64, bytes_out: 0 });
    }

    fn add(&mut self, path: &str, workload: Workload) {
        self.paths_seen += 1;
        self.table.add(path, workload * self.weight);
    }
}

/// The first `depth` names of a path, or the whole path if it has no more.
fn ancestor(path: &str, depth: usize) -> &str {
    if depth >= path.len() {
        return path;
    }
    path.match_indices('/').nth(depth).map_or(path, |(end, _)| &path[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_READ: Workload = Workload { reads: 1, writes: 0, bytes_in: 0, bytes_out: 0 };

    fn table(depth: usize) -> PathTable {
        PathTable::new(SurveyPlan { id: 0, weigh: |workload| workload.reads, depth, rows: 1 })
    }

    #[test]
    fn a_path_that_gets_busy_late_is_found_among_any_number_of_long_ones() {
        let mut table = table(usize::MAX);
        for number in 0..10 * MAX_PATHS {
            table.add(&format!("/{number}/{}", "é".repeat(1000)), ONE_READ);
            if number > 5 * MAX_PATHS && number % 100 == 0 {
                table.add("/busy", ONE_READ);
            }
        }
        assert!(table.paths.len() <= MAX_PATHS);
        assert!(table.paths.keys().all(|path| path.len() <= MAX_PATH_BYTES + CUT.len_utf8()));
        assert_eq!(table.into_busiest()[0].0, "/busy");
    }

    #[test]
    fn paths_count_towards_their_ancestor_at_the_depth() {
        let mut table = table(2);
        for path in ["/", "/a", "/a/b", "/a/b/c", "/a/b/d/e", "/a/bb"] {
            table.add(path, ONE_READ);
        }
        assert_eq!(table.paths.len(), 4);
        assert_eq!(table.into_busiest(), [("/a/b".to_owned(), ONE_READ * 3)]);
    }
}
