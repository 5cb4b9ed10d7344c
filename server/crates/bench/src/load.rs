//! Keeping requests in flight, or sending them at a fixed rate.

use std::collections::{BTreeMap, VecDeque};
use std::num::{NonZeroU32, NonZeroUsize};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use zabra_wire::client::{EVENT_XID, ReplyHeader};
use zabra_wire::{ErrorCode, OpCode, Reader};

use crate::nodes::Requests;
use crate::sessions::Sessions;

#[derive(Args)]
pub struct Load {
    #[arg(long, default_value = "16")]
    connections: NonZeroUsize,
    /// The requests in flight on each connection
    #[arg(long, default_value = "64")]
    depth: NonZeroUsize,
    /// Send this many a second instead, and time each from when it was due
    #[arg(long, conflicts_with = "depth")]
    rate: Option<NonZeroU32>,
    /// Stop after this long, if the work does not end before
    #[arg(long)]
    seconds: Option<u64>,
}

struct Run<R> {
    requests: R,
    end: Option<Instant>,
    has_ended: bool,
    /// For each connection, oldest first.
    in_flight: Vec<VecDeque<(i32, OpCode, Instant)>>,
    unanswered: usize,
    xid: i32,
    /// Reads, then writes, in microseconds.
    latencies: [Histogram<u64>; 2],
}

impl<R: Requests> Run<R> {
    fn send(&mut self, index: usize, out: &mut Vec<u8>, now: Instant) {
        self.xid = self.xid % (i32::MAX - 1) + 1;
        let is_in_time = self.end.is_none_or(|end| now < end);
        match is_in_time.then(|| (self.requests)(out, self.xid)).flatten() {
            Some(op) => {
                self.in_flight[index].push_back((self.xid, op, now));
                self.unanswered += 1;
            }
            None => self.has_ended = true,
        }
    }

    fn answered(&mut self, index: usize, reply: ReplyHeader, now: Instant) -> Result<()> {
        let (xid, op, since) = self.in_flight[index].pop_front().context("a reply to no request")?;
        ensure!(reply.xid == xid, "a reply is out of order");
        let was_done_before = matches!(
            (op, reply.error),
            (OpCode::CREATE, ErrorCode::NODE_EXISTS) | (OpCode::DELETE, ErrorCode::NO_NODE)
        );
        ensure!(
            reply.error == ErrorCode::OK || was_done_before,
            "a request of type {} failed with error {}",
            op.0,
            reply.error.0
        );
        self.unanswered -= 1;
        if !was_done_before {
            self.latencies[usize::from(op.is_write())].saturating_record((now - since).as_micros() as u64);
        }
        Ok(())
    }
}

impl Load {
    pub const ONE_BY_ONE: Self =
        Self { connections: NonZeroUsize::MIN, depth: NonZeroUsize::MIN, rate: None, seconds: None };

    pub fn run(&self, servers: &[String], requests: impl Requests) -> Result<Value> {
        let count = self.connections.get();
        let mut sessions = Sessions::open(servers, count)?;
        let (start, histogram) = (Instant::now(), Histogram::new_with_max(100_000_000, 2)?);
        let end = self.seconds.map(|seconds| start + Duration::from_secs(seconds));
        let mut run = Run {
            requests,
            end,
            has_ended: false,
            in_flight: vec![VecDeque::new(); count],
            unanswered: 0,
            xid: 0,
            latencies: [histogram.clone(), histogram],
        };
        for (index, connection) in sessions.connections.iter_mut().enumerate().filter(|_| self.rate.is_none()) {
            (0..self.depth.get()).for_each(|_| run.send(index, &mut connection.output, start));
            connection.flush()?;
        }
        let mut schedule = self
            .rate
            .iter()
            .flat_map(|rate| (0..).map(|turn| (turn as usize % count, start + Duration::from_secs(turn) / rate.get())))
            .peekable();
        while !run.has_ended || run.unanswered > 0 {
            let now = Instant::now();
            while let Some((index, due)) = schedule.next_if(|(_, due)| *due <= now) {
                run.send(index, &mut sessions.connections[index].output, due);
            }
            if self.rate.is_some() {
                sessions.connections.iter_mut().try_for_each(|connection| connection.flush())?;
            }
            let wait = schedule.peek().map_or(Duration::from_secs(1), |(_, due)| *due - now);
            sessions.exchange_timed(wait, |index, frame, out, now| {
                let reply: ReplyHeader = Reader::new(frame).get()?;
                if reply.xid != EVENT_XID {
                    run.answered(index, reply, now)?;
                    if self.rate.is_none() {
                        run.send(index, out, now);
                    }
                }
                Ok(())
            })?;
        }
        let seconds = start.elapsed().as_secs_f64();
        sessions.close();
        let requests: u64 = run.latencies.iter().map(Histogram::len).sum();
        let kinds = ["reads", "writes"].into_iter().zip(&run.latencies).filter(|(_, latencies)| !latencies.is_empty());
        let at = |latencies: &Histogram<u64>, quantile| latencies.value_at_quantile(quantile) as f64 / 1000.0;
        let latencies: BTreeMap<_, _> = kinds
            .map(|(kind, all)| (kind, json!({"p50": at(all, 0.5), "p99": at(all, 0.99), "max": at(all, 1.0)})))
            .collect();
        Ok(json!({"requests": requests, "perSecond": (requests as f64 / seconds).round(), "milliseconds": latencies}))
    }
}
