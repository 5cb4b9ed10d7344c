//! One server's state in a line, for scripts.

use std::fmt::Write;

use zabra_wire::Zxid;
use zabra_zab::DataState;

use super::trace::{voters_text, with_short_zxids, zxid_text};
use super::{Ensemble, Host};

impl Ensemble {
    pub fn status(&mut self, host: Host) -> String {
        let files = self.files(host).clone();
        let activity = match &self.server(host).process {
            Some(process) => format!("{:?}", process.peer.activity()).to_lowercase().replace("gby", "g by"),
            None => "down".into(),
        };
        let mut text = format!(
            "{host}: {activity:<11} epochs {}/{}  log {}",
            files.accepted_epoch,
            files.current_epoch,
            history_text(&files.history())
        );
        for history in &files.set_aside {
            write!(text, "  set aside {}", history_text(history)).unwrap();
        }
        if self.server(host).process.is_none() {
            return text;
        }
        let applied = self.process(host).tree.zxid();
        let peer = self.peer(host);
        let quorums = peer.quorums();
        write!(text, "  applied {}  voters {}", zxid_text(applied), voters_text(&quorums.committed)).unwrap();
        if let Some(pending) = &quorums.pending {
            write!(text, " and pending {}", voters_text(pending)).unwrap();
        }
        if let Some(previous) = &quorums.previous {
            write!(text, " and previous {:?}", Vec::from_iter(previous.ids().map(|id| id.0))).unwrap();
        }
        if peer.data_state() != DataState::Intact {
            text += &format!("  {:?}", peer.data_state()).to_lowercase();
        }
        if let Some(obstacle) = peer.obstacle() {
            write!(text, "\n   {}", with_short_zxids(&obstacle.to_string())).unwrap();
        }
        text
    }
}

/// As in `[1.1-1.3 2.1]`.
fn history_text(history: &[Zxid]) -> String {
    let epochs = history.chunk_by(|one, next| one.epoch() == next.epoch()).map(|epoch| match epoch {
        [first, .., last] => format!("{}-{}", zxid_text(*first), zxid_text(*last)),
        _ => zxid_text(epoch[0]),
    });
    format!("[{}]", epochs.collect::<Vec<_>>().join(" "))
}
