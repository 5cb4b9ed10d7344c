//! Four-letter words. Monitoring tools parse these answers, so their layout is Apache's.

use std::fmt::Write;

use zabra_admin::Role;
use zabra_replica::{Board, Consensus, Traffic};

use super::{Server, role_of};
use crate::clock;

/// Clients choose features by the release of Apache's that comes first here.
const VERSION: &str = concat!("3.9.5-zabra-", env!("CARGO_PKG_VERSION"), ", built on 1970-01-01 00:00 UTC");
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

impl Server {
    pub fn answer_word(&self, word: &str) -> String {
        if self
            .config
            .admin
            .four_letter_words
            .as_ref()
            .is_some_and(|allowed| !allowed.iter().any(|allowed| allowed == word))
        {
            return format!("{word} is not executed because it is not in the whitelist.\n");
        }
        let serving = self.board.get().zip(self.consensus()).filter(|(_, consensus)| role_of(consensus).is_serving());
        match (word, serving) {
            ("ruok", _) => "imok".into(),
            ("isro", serving) => if serving.is_some() { "rw" } else { "null" }.into(),
            ("srvr", Some((board, consensus))) => self.srvr(board, &consensus),
            ("mntr", Some((board, consensus))) => self.mntr(board, &consensus),
            ("srvr" | "mntr", None) => NOT_SERVING.into(),
            _ => String::new(),
        }
    }

    fn mode(&self, consensus: &Consensus) -> &'static str {
        match role_of(consensus) {
            _ if self.config.replica.standalone => "standalone",
            Role::Leader => "leader",
            Role::Observer => "observer",
            _ => "follower",
        }
    }

    fn srvr(&self, board: &Board, consensus: &Consensus) -> String {
        let (tree, traffic) = (board.tree(), board.traffic());
        let (min, average, max) = latency_ms(&traffic);
        let Traffic { received, sent, connections, outstanding, .. } = traffic;
        format!(
            "Zookeeper version: {VERSION}\nLatency min/avg/max: {min}/{average:.4}/{max}\nReceived: {received}\nSent: {sent}\n\
             Connections: {connections}\nOutstanding: {outstanding}\nZxid: {}\nMode: {}\nNode count: {}\n",
            tree.zxid(),
            self.mode(consensus),
            tree.node_count() + 1,
        )
    }

    fn mntr(&self, board: &Board, consensus: &Consensus) -> String {
        let (tree, traffic) = (board.tree(), board.traffic());
        let (min, average, max) = latency_ms(&traffic);
        let mut out = String::new();
        let mut put = |key: &str, value: &dyn std::fmt::Display| writeln!(out, "zk_{key}\t{value}").unwrap_or_default();
        put("version", &VERSION);
        put("server_state", &self.mode(consensus));
        put("avg_latency", &format_args!("{average:.4}"));
        put("max_latency", &max);
        put("min_latency", &min);
        put("packets_received", &traffic.received);
        put("packets_sent", &traffic.sent);
        put("num_alive_connections", &traffic.connections);
        put("outstanding_requests", &traffic.outstanding);
        // Apache counts the root under both of its names.
        put("znode_count", &(tree.node_count() + 1));
        put("watch_count", &traffic.watches);
        put("ephemerals_count", &tree.ephemeral_count());
        put("approximate_data_size", &tree.data_size());
        put("global_sessions", &tree.sessions().len());
        put("digest_mismatches_count", &consensus.digest_mismatches);
        put("uptime", &clock::uptime().as_millis());
        if self.mode(consensus) == "leader" {
            let followers =
                consensus.lags.iter().filter(|lag| !lag.observer && consensus.membership.is_voter(lag.id)).count();
            put("learners", &consensus.lags.len());
            put("synced_followers", &followers);
            put("synced_observers", &consensus.lags.iter().filter(|lag| lag.observer).count());
            put("quorum_size", &consensus.membership.voters().count());
        }
        out
    }
}

fn latency_ms(traffic: &Traffic) -> (u128, f64, u128) {
    let average = traffic.total_latency.as_secs_f64() * 1000.0 / traffic.answered.max(1) as f64;
    (traffic.min_latency.unwrap_or_default().as_millis(), average, traffic.max_latency.as_millis())
}
