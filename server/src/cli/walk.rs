//! Listing a subtree, and changing each of its nodes, for `zabra tree` and the commands with `--recursive`.

use anyhow::Result;
use zabra_wire::{ErrorCode, OpCode, Put, Reader};

use super::exit::Exit;
use super::progress::Progress;
use super::session::{Session, refusal};

/// Progress is counted, and replies are let go of, after this many nodes.
pub const NODES_IN_A_BATCH: usize = 1000;

/// The paths of a subtree. It is read level by level, so it may have changed meanwhile.
pub struct Subtree {
    /// The top comes first, and each node comes straight before its descendants.
    pub paths: Vec<String>,
    /// The nodes whose ACLs hide their children.
    unreadable: Vec<String>,
}

impl Subtree {
    /// Lists `top`, and its descendants down to `max_depth` levels below.
    pub fn walk(session: &mut Session, top: &str, max_depth: usize) -> Result<Self> {
        let progress = Progress::start("listing", "nodes");
        if max_depth == 0 {
            // No children are asked for, so nothing else would notice that the top is missing.
            session.read(OpCode::EXISTS, top)?.map_err(|code| refusal(code, top))?;
        }
        let mut paths = vec![top.to_owned()];
        let mut unreadable = Vec::new();
        let mut level_start = 0;
        for _ in 0..max_depth {
            let mut next_level = Vec::new();
            for parents in paths[level_start..].chunks(NODES_IN_A_BATCH) {
                let replies =
                    session.pipeline(OpCode::GET_CHILDREN, parents, |out, path| out.put(&**path).put(false))?;
                for (parent, reply) in parents.iter().zip(replies) {
                    let prefix = parent.trim_end_matches('/');
                    match reply {
                        Ok(body) => {
                            next_level.extend(child_names(&body)?.iter().map(|name| format!("{prefix}/{name}")))
                        }
                        Err(ErrorCode::NO_AUTH) => unreadable.push(parent.clone()),
                        // The node has been deleted since its parent was listed.
                        Err(ErrorCode::NO_NODE) if parent != top => {}
                        Err(code) => return Err(refusal(code, parent)),
                    }
                }
                progress.add(parents.len());
            }
            if next_level.is_empty() {
                break;
            }
            level_start = paths.len();
            paths.append(&mut next_level);
        }
        // Paths are compared name by name. Compared as text, `/a-b` would come between `/a` and `/a/b`.
        paths.sort_unstable_by(|one, other| one.split('/').cmp(other.split('/')));
        Ok(Self { paths, unreadable })
    }

    /// The paths, with each node after its descendants. Fails if they are not all known.
    pub fn into_children_first(mut self) -> Result<Vec<String>> {
        self.check_is_complete()?;
        self.paths.reverse();
        Ok(self.paths)
    }

    /// Fails if an ACL has hidden any part of the subtree.
    pub fn check_is_complete(&self) -> Result<()> {
        match &self.unreadable[..] {
            [] => Ok(()),
            [only] => Err(Exit::Denied.because(format!("an ACL hides the children of {only}"))),
            [first, rest @ ..] => {
                Err(Exit::Denied.because(format!("ACLs hide the children of {first} and of {} more", rest.len())))
            }
        }
    }
}

/// One kind of write, to be made to one node or to all the nodes of a subtree.
pub struct Change {
    pub op: OpCode,
    /// The words for it, such as "deleting" and "deleted".
    pub doing: &'static str,
    pub done: &'static str,
    /// Whether the paths come from a walk, so that a missing node is no error.
    pub is_recursive: bool,
}

impl Change {
    /// Returns how many nodes were changed. A refusal does not stop the rest, and the first refusal is the error.
    pub fn make(
        &self,
        session: &mut Session,
        paths: &[String],
        put_body: impl for<'a> Fn(&'a mut Vec<u8>, &str) -> &'a mut Vec<u8>,
    ) -> Result<usize> {
        let progress = Progress::start(self.doing, "nodes");
        let mut changed = 0;
        let mut first_refusal = None;
        for batch in paths.chunks(NODES_IN_A_BATCH) {
            let replies = session.pipeline(self.op, batch, |out, path| put_body(out, path))?;
            for (path, reply) in batch.iter().zip(replies) {
                match reply {
                    Ok(_) => changed += 1,
                    // Another client has deleted the node since the walk.
                    Err(ErrorCode::NO_NODE) if self.is_recursive => {}
                    Err(code) if first_refusal.is_none() => first_refusal = Some(refusal(code, path)),
                    Err(_) => {}
                }
            }
            progress.add(batch.len());
        }
        match first_refusal {
            None => Ok(changed),
            Some(refusal) if changed == 0 => Err(refusal),
            Some(refusal) => Err(refusal.context(format!("{} {changed} of {} nodes", self.done, paths.len()))),
        }
    }
}

/// Decodes and sorts the names in the body of a reply to `getChildren`.
pub fn child_names(body: &[u8]) -> Result<Vec<String>> {
    let mut names: Vec<&[u8]> = Reader::new(body).get()?;
    names.sort_unstable();
    Ok(names.into_iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
}
