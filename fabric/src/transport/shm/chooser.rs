//! Finds the quickest [`Way`] for one class of messages from one peer, by timing the real ones.
//!
//! No topology or vendor tells which that is, and in a virtual machine it changes. So the receiver, who hears how long
//! each write took, asks for each way in turn and keeps the quickest. It looks again when that one's cost moves, and
//! now and then while it does not.

use bytemuck::Zeroable;

use super::way::{Class, Stores, Way};

/// A trial counts nothing until it has gone once round the memory that it uses, which the last way has left its own mark on.
const WARM_UP_BYTES: u32 = 640 << 10;
const SAMPLES: usize = 15;
/// A way whose first samples are all this much dearer than the best needs no more.
const FEWEST_SAMPLES: usize = 4;
const HOPELESS: f32 = 1.4;
/// A way is given up once this many samples have come by another: the sender cannot take it.
const MOST_STRAYS: u8 = 40;
/// Between trials, one write in this many is timed.
pub(super) const TIMED_EVERY: u32 = 16;
/// The bytes between two rounds of trials, and twice as many once a way has won twice. They cannot grow further, since
/// another way may become cheaper while the winner's cost stays.
const REST_BYTES: u64 = 96 << 20;
/// This many samples in a row that are half as dear again or a third cheaper start a round.
const MOST_DRIFTS: u8 = 6;

/// The times of one record, or of one part of a single copy.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub way: Way,
    pub bytes: usize,
    pub message_bytes: usize,
    pub write_nanos: u32,
    pub read_nanos: u32,
}

/// Which of the ways that not every message can take are worth a trial.
#[derive(Clone, Copy)]
pub(super) struct Eligible {
    pub single_copy: bool,
    pub streamed_result: bool,
}

/// The trials of a round, in order. The last two each change the best way so far.
const STORES: [Stores; 4] = [Stores::Cached, Stores::String, Stores::Traded, Stores::NonTemporal];
const SINGLE_COPY: u8 = 4;
const STREAMED_RESULT: u8 = 5;
const RESTING: u8 = 6;

/// Costs are nanoseconds for each byte.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Chooser {
    trial: u8,
    /// Encoded: the way that is asked for, the best of this round, and the winner of the last.
    asked: u8,
    best: u8,
    winner: u8,
    taken: u8,
    strays: u8,
    drifts: u8,
    doublings: u8,
    /// Since the trial or the rest began.
    bytes: u64,
    /// Each with the part of it that was the write.
    samples: [[f32; 2]; SAMPLES],
    best_cost: f32,
    /// What a write cost with cached stores, and with the cheapest.
    cached_write: f32,
    least_write: f32,
}

impl Chooser {
    pub(super) fn way(&self) -> Way {
        Way::decode(self.asked)
    }

    pub(super) fn is_resting(&self) -> bool {
        self.trial == RESTING
    }

    fn cost(&self, class: Class, sample: Sample) -> [f32; 2] {
        let [write, read] = [sample.write_nanos, sample.read_nanos].map(|nanos| nanos as f32 / sample.bytes as f32);
        let cost = if sample.way.single_copy {
            // The owner's next write must take the lines back, as a cached write to a slot does.
            read + self.cached_write - self.least_write
        } else if class.is_collective() || class.least_bytes() < 64 << 10 {
            write + read
        } else {
            // The two ends have nothing else to do, and work side by side, but for the first and last fragments.
            write.max(read) + write.min(read) / 4.0
        };
        [cost, write]
    }

    /// True if it now asks for another way, or has begun or ended its rest.
    pub(super) fn note(&mut self, class: Class, sample: Sample, eligible: Eligible) -> bool {
        let (asked, cost) = (self.way(), self.cost(class, sample));
        let is_asked = if asked.single_copy {
            sample.way.single_copy
        } else {
            sample.way.stores == asked.stores && !sample.way.single_copy
        };
        if self.is_resting() {
            self.bytes += sample.bytes as u64 * if sample.way.single_copy { 1 } else { TIMED_EVERY.into() };
            let has_drifted = is_asked && !(self.best_cost / 1.5..=self.best_cost * 1.5).contains(&cost[0]);
            self.drifts = if has_drifted { self.drifts.saturating_add(1) } else { 0 };
            let is_due = self.bytes >= REST_BYTES << self.doublings
                || (self.drifts >= MOST_DRIFTS && self.bytes >= REST_BYTES / 16)
                || (asked.single_copy && !eligible.single_copy);
            return is_due && (self.begin(0, eligible), true).1;
        }
        if !is_asked {
            self.strays += 1;
            return self.strays > MOST_STRAYS && (self.begin(self.trial + 1, eligible), true).1;
        }
        self.bytes += sample.bytes as u64;
        // A mapped buffer faults its pages in, for all of its first message.
        let first_touch = if asked.single_copy && class.is_shared() { sample.message_bytes as u64 } else { 0 };
        if self.bytes <= first_touch.max(WARM_UP_BYTES.into()) {
            return false;
        }
        self.samples[usize::from(self.taken)] = cost;
        self.taken += 1;
        let taken = &self.samples[..self.taken.into()];
        let is_hopeless = self.trial > 0
            && taken.len() == FEWEST_SAMPLES
            && taken.iter().all(|cost| cost[0] > HOPELESS * self.best_cost);
        (taken.len() == SAMPLES || is_hopeless) && (self.conclude(eligible), true).1
    }

    fn conclude(&mut self, eligible: Eligible) {
        let taken = &mut self.samples[..self.taken.into()];
        taken.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
        let [cost, write] = taken[taken.len() / 2];
        // What a result outside the cache costs its next reader is not measured, so that must win clearly.
        let margin = if self.trial == STREAMED_RESULT { 0.9 } else { 0.98 };
        if self.trial == 0 || cost < margin * self.best_cost {
            (self.best, self.best_cost) = (self.asked, cost);
        }
        match self.trial {
            0 => (self.cached_write, self.least_write) = (write, write),
            1..SINGLE_COPY => self.least_write = self.least_write.min(write),
            _ => {}
        }
        self.begin(self.trial + 1, eligible);
    }

    fn begin(&mut self, trial: u8, eligible: Eligible) {
        let best = Way::decode(self.best);
        let way = match trial {
            ..SINGLE_COPY => Way { stores: STORES[usize::from(trial)], ..Way::default() },
            SINGLE_COPY if eligible.single_copy => Way { single_copy: true, ..best },
            STREAMED_RESULT if eligible.streamed_result => Way { streams_result: true, ..best },
            SINGLE_COPY | STREAMED_RESULT => return self.begin(trial + 1, eligible),
            _ => {
                self.doublings = u8::from(self.best == self.winner);
                self.winner = self.best;
                best
            }
        };
        (self.trial, self.asked, self.taken, self.strays, self.drifts, self.bytes) = (trial, way.encode(), 0, 0, 0, 0);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// Microseconds for an exchange of one size, by each of `Way::ALL`. A way that was not timed is given `UNKNOWN`.
    type Timings = (usize, [f32; 6]);
    const UNKNOWN: f32 = 1e5;

    /// Two ranks' alltoall on an Intel Ice Lake, and on an AMD EPYC within a core complex and between two.
    const INTEL: [Timings; 4] = [
        (4 << 10, [1.14, 0.90, 1.31, UNKNOWN, UNKNOWN, UNKNOWN]),
        (64 << 10, [10.8, 9.2, 15.4, UNKNOWN, UNKNOWN, UNKNOWN]),
        (1 << 20, [314.0, 272.0, 371.0, 250.0, UNKNOWN, UNKNOWN]),
        (16 << 20, [1150.0, UNKNOWN, UNKNOWN, UNKNOWN, 900.0, UNKNOWN]),
    ];
    const AMD_NEAR: [Timings; 2] = [
        (64 << 10, [9.5, UNKNOWN, 13.5, 12.1, UNKNOWN, UNKNOWN]),
        (1 << 20, [212.0, UNKNOWN, 260.0, 240.0, UNKNOWN, UNKNOWN]),
    ];
    const AMD_FAR: [Timings; 2] = [
        (64 << 10, [27.0, UNKNOWN, 13.5, 27.9, UNKNOWN, UNKNOWN]),
        (1 << 20, [455.0, UNKNOWN, 260.0, 360.0, UNKNOWN, UNKNOWN]),
    ];

    /// The same on an EPYC of the Zen 5 generation. The string move's are a bare C program's.
    const ZEN_5_NEAR: [Timings; 2] =
        [(64 << 10, [7.7, 6.8, 10.7, 15.8, UNKNOWN, 5.9]), (1 << 20, [153.0, 156.0, 213.0, 211.0, 178.0, 126.0])];
    const ZEN_5_FAR: [Timings; 2] =
        [(64 << 10, [18.4, 9.3, 12.1, 21.9, UNKNOWN, 10.0]), (1 << 20, [318.0, 244.0, 233.0, 328.0, 319.0, 154.0])];

    /// Moves `total` bytes under noise and interruptions, and gives the time taken over that of the best way.
    fn overhead(chooser: &mut Chooser, (size, micros): Timings, total: usize, random: &mut fastrand::Rng) -> f32 {
        let (class, bytes) = (Class::new(size, true, false), size.min(32 << 10));
        let eligible = Eligible { single_copy: true, streamed_result: size > 1 << 20 };
        let worst = micros.into_iter().filter(|&time| time < UNKNOWN).fold(0.0, f32::max);
        let (records, mut spent) = (total / bytes, 0.0);
        for record in 0..records {
            let way = chooser.way();
            let index = if way.streams_result {
                4
            } else if way.single_copy {
                3
            } else {
                Way::ALL.iter().position(|named| named.1 == way).unwrap()
            };
            let time = micros[index].min(1.1 * worst);
            spent += time;
            if !chooser.is_resting() || way.single_copy || record.is_multiple_of(TIMED_EVERY as usize) {
                let noise = if random.u8(..50) == 0 { 20.0 } else { 0.97 + 0.06 * random.f32() };
                let nanos = (1e3 * time * noise * bytes as f32 / size as f32) as u32;
                // Only the whole was recorded, so all of it is put down to the reader.
                chooser.note(
                    class,
                    Sample { way, bytes, message_bytes: size, write_nanos: 1, read_nanos: nanos },
                    eligible,
                );
            }
        }
        spent / records as f32 / micros.into_iter().fold(UNKNOWN, f32::min)
    }

    #[test]
    fn it_comes_within_5_percent_of_the_best_way_on_each_processor() {
        for (seed, timings) in (0..).zip([&INTEL[..], &AMD_NEAR, &AMD_FAR, &ZEN_5_NEAR, &ZEN_5_FAR].concat().repeat(10))
        {
            let overhead = overhead(&mut Chooser::zeroed(), timings, 256 << 20, &mut fastrand::Rng::with_seed(seed));
            assert!(overhead < 1.05, "{overhead} for {timings:?}");
        }
    }

    #[test]
    fn it_follows_a_peer_that_moves_to_another_cache_and_back() {
        for (near, far) in AMD_NEAR.into_iter().zip(AMD_FAR) {
            let (mut chooser, mut random) = (Chooser::zeroed(), fastrand::Rng::with_seed(1));
            for timings in [near, far, near, far] {
                let overhead = overhead(&mut chooser, timings, 1 << 30, &mut random);
                assert!(overhead < 1.1, "{overhead} for {timings:?}");
            }
        }
    }

    #[test]
    fn a_way_that_the_sender_never_takes_is_given_up() {
        let (mut chooser, class) = (Chooser::zeroed(), Class::new(1 << 20, true, false));
        for _ in 0..200 {
            let way = Way { single_copy: false, ..chooser.way() };
            let sample = Sample { way, bytes: 32 << 10, message_bytes: 1 << 20, write_nanos: 900, read_nanos: 900 };
            chooser.note(class, sample, Eligible { single_copy: true, streamed_result: false });
        }
        assert!(chooser.is_resting() && chooser.way() == Way::default());
    }
}
