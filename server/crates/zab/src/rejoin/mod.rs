//! How a server that may not vote gets its vote back. This module keeps the invariant *only intact disks vote*.
//!
//! Suppose that servers 1 and 2 commit a write while 3 lags. Then 1 stops, and 2 comes back with an empty disk. If 2
//! voted, it would elect 3, and the write would be lost although only one disk was. The paper rules this out by
//! assuming that no disk ever forgets. Real disks are wiped, copied and put back.
//!
//! So a server that cannot rely on its files says "no data" in place of a vote. The usual way back needs no argument
//! about its files at all: it waits until the others have a leader, copies that leader's history, and votes again once
//! `recovery.rs` allows. The other files cover the cases in which there will be no leader without this server's vote:
//!
//! | File | Case |
//! | --- | --- |
//! | `bootstrap.rs` | The server never had data, because it or the whole ensemble is new |
//! | `doubts.rs` | The server has data, and the other voters can show that it is sound |
//! | `takeover.rs` | Another server's history is sure to be the one to keep |

mod bootstrap;
mod doubts;
mod possible_voters;
mod recovery;
mod takeover;

use std::time::Duration;

use tracing::{info, warn};

pub(crate) use self::bootstrap::{bootstrap, may_back_if_just_bootstrapped};
pub(crate) use self::doubts::may_have_our_tree;
pub(crate) use self::recovery::forgotten_promises_have_lapsed;
pub(crate) use self::takeover::{leader_of_forced_ensemble, sure_candidate};
use crate::DataState;
use crate::context::{Context, Doubt};
use crate::membership::ids;
use crate::notifications::Notifications;

#[derive(Debug, Default)]
pub(crate) struct Rejoin {
    /// The voters that the log last named as holding up a bootstrap.
    logged_as_awaited: Vec<u64>,
}

impl Rejoin {
    /// Applies each rule that the notifications now satisfy, `waited` into an election. Returns whether any did.
    pub fn review(&mut self, context: &mut Context, heard: &Notifications, waited: Duration) -> bool {
        let before = (context.trust.data_state(), context.trust.doubt());

        // This rule comes before the bootstrap. Voters that have logged nothing look empty, and may yet have an edit to
        // carry out.
        if !context.trust.is_intact()
            && let Some(previous) = bootstrap::voters_that_have_added_us(context, heard)
        {
            info!(previous = ?ids(previous.ids()), "the member list has grown to include this server");
            context.join_as_new_voter(previous);
        }
        if context.trust.data_state() == DataState::Empty {
            self.bootstrap_if_all_are_empty(context, heard);
        }

        // Dispelling one doubt can uncover the next, so they are taken from the gravest down.
        if matches!(context.trust.doubt(), Some(Doubt::Tree(_))) && doubts::majority_has_our_tree(context, heard) {
            warn!("a majority of the voters has this server's tree, so it is the leader's digest that was wrong");
            context.trust_tree();
        }
        if context.trust.doubt() == Some(Doubt::Epochs) && doubts::epochs_are_harmless(context, heard) {
            context.confirm_epochs();
        }
        if context.trust.doubt() == Some(Doubt::Copy) && doubts::copy_may_vote(context, heard, waited) {
            context.accept_copy();
        }

        (context.trust.data_state(), context.trust.doubt()) != before
    }

    fn bootstrap_if_all_are_empty(&mut self, context: &mut Context, heard: &Notifications) {
        let Some(awaited) = bootstrap::voters_not_known_to_be_empty(context, heard) else { return };
        if awaited.is_empty() {
            bootstrap(context);
        } else if awaited != self.logged_as_awaited {
            info!(
                ?awaited,
                "this server has no data: waiting for a leader to copy from, or to hear that all are empty"
            );
            self.logged_as_awaited = awaited;
        }
    }
}
