//! Times both libraries on the program's own calls, and keeps to the faster until it is time to look again.

use std::time::Duration;

/// Which calls of a trial are selvedge's. Runs let caches warm, and their order cancels a drift.
const TRIAL: [bool; 16] = {
    let (host, ours) = (false, true);
    [host, host, host, host, ours, ours, ours, ours, ours, ours, ours, ours, host, host, host, host]
};
/// What it is taken to cost, in calls, that the ranks agree on a trial's times.
const AGREEMENT_CALLS: f64 = 4.0;
/// The calls between two trials take this many times what a trial loses, and more while the winner stays the same.
const RATIO: f64 = 50.0;
const LONGEST_STREAK: u32 = 2;
/// Selvedge must win by this much, so that noise leaves the host in charge.
const MARGIN: f64 = 1.02;

/// How many bands there are.
pub const BANDS: usize = 16;

/// Sizes within a factor of four.
#[inline(always)]
pub fn band(bytes: usize) -> usize {
    ((bytes | 1).ilog2() as usize / 2).min(BANDS - 1)
}

/// The state of one kind of call, in one band, on one communicator. It is the same on all of its ranks.
#[derive(Default)]
pub struct Contest {
    ours: bool,
    /// The calls until the next trial.
    left: u64,
    streak: u32,
    /// The nanoseconds that the winner saved on a call.
    lead: f64,
    /// For each call of the trial so far, its negated nanoseconds and its bytes.
    samples: Vec<[i64; 2]>,
}

impl Contest {
    /// Whether the next call is selvedge's, unless it is part of a trial.
    #[inline(always)]
    pub fn settled(&mut self) -> Option<bool> {
        self.left = self.left.checked_sub(1)?;
        Some(self.ours)
    }

    /// Whether the next call of the trial is selvedge's.
    pub fn tries_ours(&self) -> bool {
        TRIAL[self.samples.len()]
    }

    /// The nanoseconds that a call saves by being selvedge's, which may be negative.
    pub fn saving(&self) -> f64 {
        if self.ours { self.lead } else { -self.lead }
    }

    /// The same for all of selvedge's calls in the last trial.
    pub fn trial_saving(&self) -> f64 {
        self.saving() * TRIAL.len() as f64 / 2.0
    }

    /// Notes a call of the trial. After the last, `agree` must give each number its largest value on any rank.
    ///
    /// A call thus counts with the time of the rank that came last, since the others' times are mostly the wait for it.
    pub fn record(&mut self, time: Duration, bytes: usize, agree: impl FnOnce(&mut [i64])) {
        self.samples.push([-(time.as_nanos() as i64), bytes as i64]);
        if self.samples.len() < TRIAL.len() {
            return;
        }
        agree(self.samples.as_flattened_mut());
        let (host, ours) = self.typical_times();
        self.samples.clear();
        if host == 0.0 {
            self.left = (AGREEMENT_CALLS * RATIO) as u64;
            return;
        }
        let wins = ours * MARGIN < host;
        self.streak = if wins == self.ours && self.lead != 0.0 { LONGEST_STREAK.min(self.streak + 1) } else { 0 };
        (self.ours, self.lead) = (wins, if wins { host - ours } else { ours - host });
        let lost_calls = TRIAL.len() as f64 / 2.0 * self.lead.abs() / host.min(ours) + AGREEMENT_CALLS;
        self.left = ((lost_calls * RATIO) as u64).min(1 << 16) << self.streak;
    }

    /// The (host's, selvedge's) time for a call, or zeros if they ran no band in common. No rank knows an alltoallv's
    /// size beforehand, so one trial may have calls of several bands, and only like is compared with like.
    fn typical_times(&self) -> (f64, f64) {
        let (mut host, mut ours, mut calls) = (0.0, 0.0, 0.0);
        for wanted in 0..BANDS {
            let [theirs, own] = [false, true].map(|side| {
                let samples = self.samples.iter().zip(TRIAL);
                let alike = samples.filter(|&(sample, ours)| ours == side && band(sample[1] as usize) == wanted);
                let mut times: Vec<_> = alike.map(|(sample, _)| (-sample[0]).max(1)).collect();
                times.sort_unstable();
                times
            });
            if !theirs.is_empty() && !own.is_empty() {
                let weight = (theirs.len() + own.len()) as f64;
                let median = |times: &[i64]| weight * times[(times.len() - 1) / 2] as f64;
                (host, ours, calls) = (host + median(&theirs), ours + median(&own), calls + weight);
            }
        }
        (host / f64::max(calls, 1.0), ours / f64::max(calls, 1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The nanoseconds of `calls`, where `cost(call)` is its bytes, and its time on the host and on selvedge.
    fn total(calls: usize, cost: impl Fn(usize) -> (usize, [u64; 2])) -> f64 {
        let mut contest = Contest::default();
        let time_of = |call| {
            let (bytes, times) = cost(call);
            let ours = contest.settled().unwrap_or_else(|| {
                let ours = contest.tries_ours();
                contest.record(Duration::from_nanos(times[usize::from(ours)]), bytes, |_| ());
                ours
            });
            times[usize::from(ours)] as f64
        };
        (0..calls).map(time_of).sum()
    }

    #[test]
    fn trials_cost_under_two_percent_whoever_wins() {
        for times in [[1000, 500], [1000, 1100], [1000, 20_000], [20_000, 1000]] {
            let best = 100_000.0 * times[0].min(times[1]) as f64;
            assert!(total(100_000, |_| (8, times)) < 1.02 * best, "{times:?}");
        }
    }

    #[test]
    fn it_follows_a_change_of_the_winner() {
        let cost = |call| (8, if call < 50_000 { [1000, 500] } else { [500, 1000] });
        assert!(total(100_000, cost) < 1.05 * 100_000.0 * 500.0);
    }

    #[test]
    fn a_few_large_calls_outweigh_many_small_ones() {
        let cost = |call| if call % 4 == 0 { (1 << 20, [200_000, 100_000]) } else { (8, [300, 400]) };
        assert!(total(100_000, cost) < 1.05 * 25_000.0 * 101_200.0);
    }
}
