//! `/status`: translates the server's own types into the stable types of the admin API.

use zabra_admin::{Learner, Member, ObstacleReason, Status, Usage, UsageState};
use zabra_replica::Fill;
use zabra_zab::Obstacle;

use super::handle::{ServerHandle, role_of};

pub fn status_of(server: &ServerHandle) -> Status {
    let while_loading = status_while_loading(server);
    let Some(running) = server.running() else { return while_loading };
    let Some(consensus) = running.shared.consensus() else { return while_loading };
    let tree = running.shared.tree();
    let membership = &consensus.membership;
    let members = membership.members.iter().map(|(id, line)| Member { id: id.0, address: line.to_string() });
    let learners =
        consensus.lags.iter().map(|lag| Learner { id: lag.id.0, observer: lag.observer, lag: lag.transactions });
    Status {
        role: role_of(&consensus),
        leader: consensus.leader.map(|id| id.0),
        epoch: consensus.epoch.0,
        zxid: tree.zxid().0,
        last_logged: consensus.last_logged.0,
        voters: membership.voters().map(|id| id.0).collect(),
        has_groups: !membership.groups.is_empty(),
        members: members.collect(),
        membership_version: membership.version.0,
        reconfiguring: !consensus.membership_is_settled,
        learners: learners.collect(),
        nodes: tree.node_count() as u64,
        sessions: tree.sessions().len() as u64,
        connections: running.shared.traffic().connections as u64,
        digest: tree.digest(),
        digest_mismatches: consensus.digest_mismatches,
        memory: Some(Usage {
            tree_bytes: consensus.footprint.memory,
            limit_bytes: consensus.capacity.memory,
            state: usage_state(Fill::of_memory(consensus.footprint, consensus.capacity)),
        }),
        volume: Some(Usage {
            tree_bytes: consensus.footprint.snapshot,
            limit_bytes: consensus.capacity.snapshot,
            state: usage_state(Fill::of_volume(consensus.footprint, consensus.capacity)),
        }),
        obstacle: consensus.obstacle.as_ref().and_then(describe_obstacle),
        ..while_loading
    }
}

/// The part of the report that does not depend on the data.
fn status_while_loading(server: &ServerHandle) -> Status {
    let settings = &server.config.replica;
    let label = &server.volume.label;
    let space = server.volume.log_space();
    let generation = server.generation.lock();
    let bounds = server.running().map_or(settings.session_bounds, |running| running.shared.session_bounds());
    Status {
        id: settings.zab.id.0,
        version: env!("CARGO_PKG_VERSION").into(),
        ensemble_id: label.ensemble_id.clone(),
        volume_id: label.volume_id.clone(),
        draining: server.is_draining(),
        generation: *generation,
        disk_total_bytes: space.total_bytes,
        disk_free_bytes: space.free_bytes,
        tick_time_ms: settings.zab.tick.as_millis() as u64,
        min_session_timeout_ms: bounds.min_ms as u64,
        max_session_timeout_ms: bounds.max_ms as u64,
        peer_certificates: server.transports.peer_ports.tls().map(|tls| tls.current().fingerprints.clone()),
        admin_tls: server.transports.admin_port.tls().is_some(),
        sets_client_addresses: true,
        ..Status::default()
    }
}

fn usage_state(fill: Fill) -> UsageState {
    match fill {
        Fill::Ample => UsageState::Ample,
        Fill::Filling => UsageState::Filling,
        Fill::Full => UsageState::Full,
    }
}

fn describe_obstacle(obstacle: &Obstacle) -> Option<zabra_admin::Obstacle> {
    let reason = match obstacle {
        Obstacle::Empty | Obstacle::Recovering | Obstacle::Damaged | Obstacle::Initialized => {
            ObstacleReason::NoLeaderToCopy
        }
        // Nothing is wrong with this server, and each of the other servers reports its own obstacle.
        Obstacle::OthersHaveNoData(_) => return None,
        Obstacle::UnconfirmedEpoch(_) | Obstacle::Copied | Obstacle::Incomparable(_) => ObstacleReason::Unconfirmed,
        Obstacle::ConflictWithLeader { .. } | Obstacle::ConflictWithVoters(_) => ObstacleReason::HistoryConflict,
        Obstacle::ForcedNewEnsemble | Obstacle::Unheard(_) => ObstacleReason::VotersMissing,
        Obstacle::Duplicate(_) => ObstacleReason::Duplicate,
        Obstacle::NotAdmitted(_) => ObstacleReason::NotAdmitted,
        Obstacle::TreeDiffers(_) => ObstacleReason::TreeDiffers,
        Obstacle::PreviousVotersMissing(_) => ObstacleReason::PreviousVotersMissing,
    };
    Some(zabra_admin::Obstacle { reason, message: obstacle.to_string(), remedy: obstacle.remedy().into() })
}
