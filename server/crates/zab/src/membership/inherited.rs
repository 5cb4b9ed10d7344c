//! A reconfig that Apache left unfinished, in `zoo.cfg.dynamic.next`.
//!
//! Apache writes that file before it logs a reconfig, and its next leader puts the file's membership in force whether or
//! not any log has the transaction. So an Apache leader may have done that with this server's help, just before this
//! server was swapped. If the server ignored the file, it could form a quorum of the old voters beside a quorum of the
//! new ones.
//!
//! The membership is therefore pending from the start, and every quorum here needs a majority of both. It never commits
//! by itself, because there is no transaction to commit. If this server comes to lead, it proposes the change as an
//! ordinary reconfig, before anything else. If it comes to follow, it goes by what its leader has decided, as Apache's
//! followers do.

use tracing::info;
use zabra_wire::Membership;

use super::{Members, ids};

impl Members {
    /// Makes the file's membership pending. Call this after the log has been read, which may have the same change.
    pub fn inherit_change(&mut self) {
        let Some(proposed) = &self.settings.proposed else { return };
        let is_open = proposed.version > self.committed().version && !proposed.has_same_lines(self.committed());
        if self.settings.reconfig && is_open && self.quorums.pending.is_none() {
            info!(voters = ?ids(proposed.voters()), "Apache has left a reconfig unfinished: a leader needs its majority too");
            self.quorums.pending = Some(proposed.clone());
            self.pending_is_inherited = true;
        }
    }

    /// The pending membership, if no log has it yet.
    pub fn inherited_change(&self) -> Option<&Membership> {
        self.quorums.pending.as_ref().filter(|_| self.pending_is_inherited)
    }

    /// The pending membership, if its reconfig is in this server's log.
    pub fn logged_change(&self) -> Option<&Membership> {
        self.quorums.pending.as_ref().filter(|_| !self.pending_is_inherited)
    }

    pub fn forget_inherited_change(&mut self) {
        if std::mem::take(&mut self.pending_is_inherited) {
            self.quorums.pending = None;
        }
    }
}
