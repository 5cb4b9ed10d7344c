//! Figures about many samples, in the three shapes that Apache's metrics have. Each takes a fixed amount of memory.

/// How many samples there have been, with their sum and their extremes. Times are in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub count: u64,
    pub sum: u64,
    /// Zero while there is no sample.
    pub min: u64,
    pub max: u64,
}

impl Summary {
    pub const EMPTY: Self = Self { count: 0, sum: 0, min: 0, max: 0 };

    /// The summary of `count` samples that all have this value.
    #[inline]
    pub fn of(value: u64, count: u64) -> Self {
        // Prometheus takes a sum that wraps for one that has started again.
        Self { count, sum: value.wrapping_mul(count), min: value, max: value }
    }

    #[inline]
    pub fn record(&mut self, value: u64) {
        *self = self.plus(Self::of(value, 1));
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        match (self.count, other.count) {
            (_, 0) => self,
            (0, _) => other,
            _ => Self {
                count: self.count + other.count,
                sum: self.sum.wrapping_add(other.sum),
                min: self.min.min(other.min),
                max: self.max.max(other.max),
            },
        }
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }
}

/// Each doubling of the value is divided into this many buckets, so a percentile is off by at most one sixteenth.
const BUCKETS_PER_DOUBLING: u64 = 8;
/// These reach to 2^32 microseconds, which is over an hour. The last bucket also takes all that is longer.
const BUCKETS: usize = 30 * BUCKETS_PER_DOUBLING as usize;

/// A [`Summary`] that also knows percentiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    summary: Summary,
    buckets: [u64; BUCKETS],
}

impl Default for Distribution {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Distribution {
    pub const EMPTY: Self = Self { summary: Summary::EMPTY, buckets: [0; BUCKETS] };

    /// Counts `count` samples that all have this value.
    #[inline]
    pub fn record(&mut self, value: u64, count: u64) {
        self.summary = self.summary.plus(Summary::of(value, count));
        self.buckets[bucket_of(value)] += count;
    }

    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The value that this fraction of the samples does not exceed, if there are any samples.
    pub fn quantile(&self, fraction: f64) -> Option<u64> {
        let rank = ((self.summary.count as f64 * fraction).ceil() as u64).max(1);
        let mut so_far = 0;
        for (bucket, count) in (0..).zip(self.buckets) {
            so_far += count;
            if so_far >= rank {
                let middle = start_of(bucket).midpoint(start_of(bucket + 1));
                return Some(middle.clamp(self.summary.min, self.summary.max));
            }
        }
        None
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            summary: self.summary.plus(other.summary),
            buckets: std::array::from_fn(|bucket| self.buckets[bucket] + other.buckets[bucket]),
        }
    }
}

/// The smallest values have a bucket each. From there on, the buckets' width doubles with each doubling of the value.
#[inline]
fn bucket_of(value: u64) -> usize {
    let doublings = (value / BUCKETS_PER_DOUBLING).checked_ilog2().unwrap_or(0);
    let bucket = u64::from(doublings) * BUCKETS_PER_DOUBLING + (value >> doublings);
    (bucket as usize).min(BUCKETS - 1)
}

/// The least value in a bucket.
fn start_of(bucket: u64) -> u64 {
    let doublings = (bucket / BUCKETS_PER_DOUBLING).saturating_sub(1);
    (bucket - doublings * BUCKETS_PER_DOUBLING) << doublings
}

/// The lengths of one kind of message, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub last: u64,
    pub all: Summary,
}

impl Sizes {
    #[inline]
    pub(crate) fn record(&mut self, length: usize) {
        self.last = length as u64;
        self.all.record(self.last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_summary_does_not_pull_the_least_value_down() {
        let sum = Summary::EMPTY.plus(Summary::of(7, 2)).plus(Summary::EMPTY).plus(Summary::of(4, 1));
        assert_eq!(sum, Summary { count: 3, sum: 18, min: 4, max: 7 });
        assert_eq!((sum.mean(), Summary::EMPTY.mean()), (6.0, 0.0));
    }

    #[test]
    fn a_percentile_is_within_a_sixteenth_at_every_scale() {
        assert_eq!(Distribution::EMPTY.quantile(0.5), None);
        for scale in [1, 13, 1_000, 4_000_000] {
            let mut halves = [Distribution::EMPTY; 2];
            for sample in 1..=1000 {
                halves[sample as usize % 2].record(sample * scale, 3);
            }
            let all = halves[0].plus(halves[1]);
            for (fraction, sample) in [(0.005, 5), (0.5, 500), (0.95, 950), (0.999, 999)] {
                let (found, exact) = (all.quantile(fraction).unwrap(), sample * scale);
                assert!(found.abs_diff(exact) <= exact / 16, "{found} for {exact}");
            }
        }
    }

    #[test]
    fn a_value_beyond_the_buckets_is_counted() {
        let mut distribution = Distribution::EMPTY;
        distribution.record(u64::MAX, 1);
        assert_eq!(distribution.quantile(0.5), Some(u64::MAX));
    }
}
