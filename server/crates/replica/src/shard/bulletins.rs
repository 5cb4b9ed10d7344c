//! Passing on what the core has posted: replies to their connections, and events to their watchers.

use zabra_tree::Watch;
use zabra_wire::Perms;
use zabra_wire::client::Event;

use super::connection::{Connection, State};
use super::lines::Line;
use super::{Commons, Shard};
use crate::ConnectionId;
use crate::budgets::ITEM_WORK;
use crate::messages::{Bulletin, Notice};

impl Shard {
    /// Goes on where the last step stopped, until all are read or this step has done its share of work.
    pub(super) fn read_bulletins(&mut self) {
        while let Some(bulletin) = self.unread.front().cloned() {
            for notice in &bulletin.notices[self.notices_read..] {
                if self.commons.work >= self.commons.budgets.step {
                    return;
                }
                self.notices_read += 1;
                self.read_notice(notice, &bulletin);
            }
            self.unread.pop_front();
            self.notices_read = 0;
        }
    }

    fn read_notice(&mut self, notice: &Notice, bulletin: &Bulletin) {
        match *notice {
            Notice::Changed { zxid, kind, ref path, ref acl } => {
                let Commons { watches, traffic, lines, buffered, work, now, .. } = &mut self.commons;
                let path = &bulletin.paths[path.clone()];
                watches.fire(kind, path, |id| {
                    *work += ITEM_WORK + path.len();
                    if let Some(watcher) = self.connections.get_mut(&id)
                        && matches!(watcher.state, State::Open(_))
                        && acl.allows(Perms::READ, &watcher.identities)
                    {
                        watcher.note_output(*now);
                        watcher.put_event(Event { zxid, kind, path }, traffic);
                        watcher.account(buffered);
                        lines.join(Line::Fresh, id, &mut watcher.places);
                    }
                });
            }
            Notice::Reply { connection, ref bytes, ends_write } => self.tell(connection, |connection, commons| {
                connection.reply(&bulletin.replies[bytes.clone()], ends_write, commons);
            }),
            Notice::LongBody { connection, ref body } => {
                self.tell(connection, |connection, commons| connection.put_long_body(body.clone(), commons));
            }
            Notice::Watch { connection, kind, ref path } => self.tell(connection, |connection, commons| {
                commons.watches.add(connection.id, Watch { kind, path: &bulletin.paths[path.clone()] });
            }),
            Notice::Admitted { connection, session, timeout_ms, has_secret } => {
                self.tell(connection, |connection, commons| connection.admit(session, timeout_ms, has_secret, commons));
            }
            Notice::Expired(connection) => self.tell(connection, Connection::refuse_as_expired),
            Notice::Synced(connection) => self.tell(connection, |connection, _| connection.synced()),
            Notice::Close(connection) => self.tell(connection, Connection::close),
            Notice::Confirmed { shard, serial } if shard == self.index => {
                for id in self.commons.leases.confirm(serial, &mut self.connections, self.commons.now) {
                    self.update(id, |_, _| ());
                }
            }
            Notice::Confirmed { .. } => {}
        }
    }

    /// Nothing more reaches a connection that is closing: it may have missed what came before.
    fn tell(&mut self, id: ConnectionId, tell: impl FnOnce(&mut Connection, &mut Commons)) {
        if id.shard() == self.index {
            self.update(id, |connection, commons| {
                if !matches!(connection.state, State::Closing { .. }) {
                    tell(connection, commons);
                }
            });
        }
    }
}
