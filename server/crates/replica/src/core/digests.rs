//! Holding the tree against the digest that the leader puts in each transaction.

use zabra_tree::Tree;
use zabra_wire::Zxid;
use zabra_wire::txn::Txn;

#[derive(Clone, Copy, Debug, Default)]
pub struct Digests {
    differ_since: Option<Zxid>,
}

impl Digests {
    /// Call once `txn` is applied. Returns false if the tree differs from the leader's.
    #[inline]
    pub fn compare(&mut self, txn: &Txn<'_>, tree: &Tree) -> bool {
        let Some(digest) = txn.digest else { return true };
        let is_equal = digest == tree.digest();
        self.differ_since = if is_equal { None } else { self.differ_since.or(Some(txn.header.zxid)) };
        is_equal
    }

    /// The first of the latest transactions that have all shown another tree.
    pub fn differ_since(&self) -> Option<Zxid> {
        self.differ_since
    }
}
