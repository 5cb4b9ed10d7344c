//! Surveys: which sessions and which paths are the busiest between two moments, for `zabra top`.
//!
//! Each connection counts its own [`Workload`] all the time. A survey notes those counts at its start and subtracts
//! them at its end, so its figures for sessions are exact. Paths are counted only while a survey runs, and from a
//! [sample](sampler) of the requests, since looking a path up in a table costs about as much as answering a read.

mod paths;
mod sampler;

use std::cmp::Reverse;
use std::net::SocketAddr;

use foldhash::HashMap;
use zabra_tree::Tree;
use zabra_tree::auth::Caller;
use zabra_wire::SessionId;

use self::paths::PathTable;
use self::sampler::Sampler;
use super::Shard;
use super::stats::{Logins, Workload};
use crate::ConnectionId;

/// What a survey is to find.
#[derive(Clone, Copy)]
pub struct SurveyPlan {
    /// Tells the survey from any others that run meanwhile.
    pub id: u64,
    /// The figure by which one session or path is busier than another.
    pub weigh: fn(&Workload) -> u64,
    /// A path counts towards its ancestor that has this many names.
    pub depth: usize,
    /// How many sessions, and how many paths, to report.
    pub rows: usize,
}

/// What one shard has found. The lists have the busiest first.
#[derive(Debug, Default)]
pub struct Findings {
    /// The work of all sessions, whether listed or not.
    pub total: Workload,
    pub sessions: Vec<BusySession>,
    pub paths: Vec<(String, Workload)>,
    /// At its sparsest, the sample for the paths was one request in this many.
    pub sampled_one_in: u64,
}

/// The work of one session over one connection.
#[derive(Clone, Debug)]
pub struct BusySession {
    pub id: SessionId,
    pub address: SocketAddr,
    pub logins: Logins,
    pub workload: Workload,
}

struct Survey {
    plan: SurveyPlan,
    /// The counts of the connections that were there at the start.
    at_start: HashMap<ConnectionId, Workload>,
    /// The busiest of the sessions whose figures are final.
    sessions: Vec<BusySession>,
    total: Workload,
    paths: PathTable,
    /// Reads and writes are sampled apart, so that a flood of reads does not hide a few writes.
    reads: Sampler,
    writes: Sampler,
}

impl Survey {
    /// Takes the final figures of a connection. `session` has the counts since the connection was accepted.
    fn add_session(&mut self, connection: ConnectionId, mut session: BusySession) {
        session.workload = session.workload - self.at_start.remove(&connection).unwrap_or_default();
        self.total += session.workload;
        if (self.plan.weigh)(&session.workload) > 0 {
            self.sessions.push(session);
        }
        if self.sessions.len() >= 2 * self.plan.rows {
            self.keep_busiest_sessions();
        }
    }

    fn keep_busiest_sessions(&mut self) {
        self.sessions.sort_by_key(|session| Reverse((self.plan.weigh)(&session.workload)));
        self.sessions.truncate(self.plan.rows);
    }
}

/// The surveys that run in one shard, of which there are usually none.
#[derive(Default)]
pub(super) struct Surveys(Vec<Survey>);

impl Surveys {
    #[inline]
    pub fn any_runs(&self) -> bool {
        !self.0.is_empty()
    }

    /// A request has been answered. `frame` is the whole request, with its length.
    #[inline]
    pub fn note_read(&mut self, frame: &[u8], tree: &Tree, caller: Caller<'_>) {
        for survey in &mut self.0 {
            if survey.reads.is_due() {
                survey.reads.take(|weight| survey.paths.add_requests(frame, weight, tree, caller));
            }
        }
    }

    /// A write has been submitted. `frames` are the reads that it carries, and then the write.
    #[inline]
    pub fn note_write(&mut self, frames: &[u8], tree: &Tree, caller: Caller<'_>) {
        for survey in &mut self.0 {
            if survey.writes.is_due() {
                survey.writes.take(|weight| survey.paths.add_requests(frames, weight, tree, caller));
            }
        }
    }

    /// An open connection is closing.
    pub fn note_closed(&mut self, connection: ConnectionId, session: &BusySession) {
        for survey in &mut self.0 {
            survey.add_session(connection, session.clone());
        }
    }
}

impl Shard {
    /// The caller must [end](Self::end_survey) every survey, and must bound how many run at once.
    pub fn start_survey(&mut self, plan: SurveyPlan) {
        self.state.surveys.0.push(Survey {
            plan,
            at_start: self.connections.iter().map(|(id, connection)| (*id, connection.workload())).collect(),
            sessions: Vec::new(),
            total: Workload::default(),
            paths: PathTable::new(plan),
            reads: Sampler::new(),
            writes: Sampler::new(),
        });
    }

    /// Returns `None` if no survey with this id runs.
    pub fn end_survey(&mut self, id: u64) -> Option<Findings> {
        let surveys = &mut self.state.surveys.0;
        let mut survey = surveys.swap_remove(surveys.iter().position(|survey| survey.plan.id == id)?);
        for connection in self.connections.values() {
            if let Some(session) = connection.busy_session() {
                survey.add_session(connection.id(), session);
            }
        }
        survey.keep_busiest_sessions();
        Some(Findings {
            total: survey.total,
            sessions: survey.sessions,
            paths: survey.paths.into_busiest(),
            sampled_one_in: survey.reads.sampled_one_in().max(survey.writes.sampled_one_in()),
        })
    }
}
