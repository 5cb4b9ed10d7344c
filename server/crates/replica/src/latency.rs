//! How long requests take, as the histograms of the metrics.

use std::time::Duration;

use crate::Distribution;

/// Counts durations by size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// One count for each of [`Self::BOUNDS_MICROS`], and a last one for all that is longer. They are not cumulative.
    counts: [u64; Self::BOUNDS_MICROS.len() + 1],
    distribution: Distribution,
}

impl Histogram {
    /// The upper bound of each bucket, which belongs to that bucket.
    const BOUNDS_MICROS: [u64; 16] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
        5_000_000, 10_000_000,
    ];

    /// Counts `count` requests that each took this long.
    #[inline]
    pub(crate) fn record(&mut self, latency: Duration, count: u64) {
        let micros = latency.as_micros() as u64;
        self.counts[Self::BOUNDS_MICROS.partition_point(|bound| *bound < micros)] += count;
        self.distribution.record(micros, count);
    }

    /// Each bucket's upper bound, with the number of requests that took no longer than that.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        let mut so_far = 0;
        Self::BOUNDS_MICROS.into_iter().zip(self.counts).map(move |(bound, count)| {
            so_far += count;
            (Duration::from_micros(bound), so_far)
        })
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.distribution.summary().sum)
    }

    /// The same requests, with the extremes and the finer buckets that percentiles need.
    pub fn distribution(&self) -> &Distribution {
        &self.distribution
    }

    fn plus(self, other: Self) -> Self {
        Self {
            counts: std::array::from_fn(|bucket| self.counts[bucket] + other.counts[bucket]),
            distribution: self.distribution.plus(other.distribution),
        }
    }
}

/// The times from reading a request's first byte to offering its reply to the socket, since the server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    /// Every request that is neither a write nor a ping.
    pub reads: Histogram,
    pub writes: Histogram,
}

impl Latencies {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self { reads: self.reads.plus(other.reads), writes: self.writes.plus(other.writes) }
    }
}

/// Requests that arrived together, and were answered in the same step.
struct Answered {
    arrived_at: Duration,
    reads: u64,
    writes: u64,
}

/// One shard's latencies.
///
/// A shard knows only when its step began, and most reads arrive and are answered within one step. So the requests of
/// a step are held until the caller says when their replies went out. That takes one look at the clock for them all.
#[derive(Default)]
pub(crate) struct LatencyRecorder {
    in_this_step: Vec<Answered>,
    recorded: Latencies,
}

impl LatencyRecorder {
    #[inline]
    pub fn note_answered(&mut self, arrived_at: Duration, reads: u64, writes: u64) {
        match self.in_this_step.last_mut() {
            Some(last) if last.arrived_at == arrived_at => {
                last.reads += reads;
                last.writes += writes;
            }
            _ => self.in_this_step.push(Answered { arrived_at, reads, writes }),
        }
    }

    #[inline]
    pub fn has_unrecorded(&self) -> bool {
        !self.in_this_step.is_empty()
    }

    pub fn record(&mut self, sent_at: Duration) {
        for Answered { arrived_at, reads, writes } in self.in_this_step.drain(..) {
            let latency = sent_at.saturating_sub(arrived_at);
            if reads > 0 {
                self.recorded.reads.record(latency, reads);
            }
            if writes > 0 {
                self.recorded.writes.record(latency, writes);
            }
        }
    }

    pub fn recorded(&self) -> &Latencies {
        &self.recorded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket_and_the_longest_times_are_in_none() {
        let mut histogram = Histogram::default();
        histogram.record(Duration::from_micros(100), 2);
        histogram.record(Duration::from_micros(101), 1);
        histogram.record(Duration::from_secs(11), 1);
        let counts: Vec<_> = histogram.cumulative().map(|(_, count)| count).collect();
        assert_eq!((counts[0], counts[1], counts[15], histogram.count()), (2, 3, 3, 4));
        assert_eq!(histogram.sum(), Duration::from_micros(11_000_301));
    }
}
