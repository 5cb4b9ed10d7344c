//! Moving every node to fresh memory, a few at a time.
//!
//! The allocator can give a page back to the system only once nothing in it is used. After most nodes are deleted, the
//! survivors may hold on to nearly every page. Moved one after another, they fill a few pages and leave the rest empty.

use zabra_wire::txn::Lifetime;

use crate::Tree;
use crate::sorted::Named;

/// What moving a node costs beyond its data, as a number of bytes copied.
const NODE_WORK: usize = 256;

/// One pass over a tree, which may change between the steps.
#[derive(Debug)]
pub struct Compaction {
    /// Each parent that is not done, with the name of the child to go on at.
    to_visit: Vec<(String, Vec<u8>)>,
}

impl Default for Compaction {
    fn default() -> Self {
        Self { to_visit: vec![("/".into(), Vec::new())] }
    }
}

impl Compaction {
    /// Moves about `bytes`, and returns whether more is left. No client can tell the difference.
    pub fn step(&mut self, tree: &mut Tree, bytes: usize) -> bool {
        let mut work = 0;
        while work < bytes
            && let Some((parent, name)) = self.to_visit.pop()
        {
            work += NODE_WORK + parent.len() + self.move_leaf(tree, parent, &name);
        }
        !self.to_visit.is_empty()
    }

    /// Returns the work that it took.
    fn move_leaf(&mut self, tree: &mut Tree, parent: String, name: &[u8]) -> usize {
        let node = Tree::node_mut(&mut tree.root, &parent, 0);
        let Some(children) = node.and_then(|node| node.fields_mut().children.as_mut()) else { return 0 };
        let (mut work, mut parents) = (0, Vec::new());
        let next = children.relocate_leaf(name, |node| {
            node.relocate();
            work += NODE_WORK + node.name().len() + node.data_length();
            let path = || format!("{}/{}", parent.trim_end_matches('/'), String::from_utf8_lossy(node.name()));
            if node.children.is_some() {
                parents.push((path(), Vec::new()));
            }
            let index = match node.meta.owner.session() {
                Some(session) => tree.ephemerals.get_mut(&session),
                None => (node.meta.owner.lifetime() != Lifetime::Persistent).then_some(&mut tree.perishables),
            };
            // An index has its own copy of the path, which holds on to a page just as well.
            if let Some(index) = index {
                let path = path();
                let _old = index.remove(&*path);
                index.insert(path.into());
            }
        });
        self.to_visit.extend(next.map(|name| (parent, name)));
        self.to_visit.append(&mut parents);
        work
    }
}
