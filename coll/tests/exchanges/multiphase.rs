//! Runs the multi-phase collectives on real bytes, checking every schedule for races, bounds and deadlock.

use std::collections::HashSet;
use std::sync::Arc;

use fastrand::Rng;
use selvedge_coll::check::{RankMemory, interpret};
use selvedge_coll::multiphase::{Counted, InPlace, Multiphase, Next, Participant};
use selvedge_coll::schedule::{Buffer, Builder, Schedule, Step};
use selvedge_coll::select::{PlanError, Settings};
use selvedge_topo::Layout;

use crate::cases::ragged_layout;
use crate::{one_node, transposed};

const GUARD: u8 = 0xa5;

/// The ranks of a job, with the collective and memory of each.
struct Job<S> {
    collectives: Vec<S>,
    memories: Vec<RankMemory<u8>>,
    /// Bytes copied locally into or out of the callers' buffers.
    copied_bytes: usize,
    /// The (sender, receiver) of every message.
    pairs: HashSet<(usize, usize)>,
}

impl<S: Multiphase> Job<S> {
    fn new(layout: &Layout, start: impl Fn(Participant, &mut Builder) -> (S, Vec<u8>, Vec<u8>)) -> Self {
        let layout = Arc::new(layout.clone());
        let (collectives, memories) = (0..layout.size())
            .map(|rank| {
                let member = Participant { rank, layout: layout.clone(), settings: Default::default() };
                let (collective, send, recv) = start(member, &mut Builder::default());
                let scratch = vec![GUARD; collective.scratch_bytes()];
                (collective, RankMemory { send, recv, scratch })
            })
            .unzip();
        Self { collectives, memories, copied_bytes: 0, pairs: HashSet::new() }
    }

    /// Runs to the end, or to a refusal that must be the same on every rank.
    fn run(&mut self) -> Result<(), PlanError> {
        let mut builder = Builder::default();
        let mut messages = HashSet::new();
        for _ in 0..10_000 {
            let earlier = std::mem::take(&mut messages);
            let mut schedules = vec![Schedule::default(); self.collectives.len()];
            let ranks = self.collectives.iter_mut().zip(&mut self.memories).zip(&mut schedules);
            let answers: Vec<_> = ranks
                .map(|((collective, memory), into)| {
                    let next = collective.next(&mut memory.scratch[..collective.control_bytes()], &mut builder, into);
                    memory.scratch.resize(into.scratch_bytes().max(memory.scratch.len()), GUARD);
                    next
                })
                .collect();
            if !answers.contains(&Ok(Next::Run)) {
                assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
                return answers[0].clone().map(drop);
            }
            assert!(answers.iter().all(Result::is_ok), "{answers:?}");
            for (rank, schedule) in schedules.iter().enumerate() {
                for step in schedule.steps() {
                    match *step {
                        Step::Send { peer, tag, .. } => {
                            let message = (rank, peer, tag);
                            assert!(messages.insert(message) && !earlier.contains(&message), "tag {tag} is used again");
                            self.pairs.insert((rank, peer));
                        }
                        Step::Copy { from, into } if [from.buffer, into.buffer] != [Buffer::Scratch; 2] => {
                            self.copied_bytes += from.len
                        }
                        _ => {}
                    }
                }
            }
            interpret(&schedules, &mut self.memories).unwrap();
        }
        panic!("the collective does not end");
    }
}

/// Random bytes for each pair of ranks.
struct Payload(Vec<Vec<Vec<u8>>>);

impl Payload {
    fn new(counts: &[Vec<usize>], width: usize) -> Self {
        let mut rng = Rng::with_seed(7);
        let mut block = |count: &usize| {
            let mut bytes = vec![0; count * width];
            rng.fill(&mut bytes);
            bytes
        };
        Self(counts.iter().map(|row| row.iter().map(&mut block).collect()).collect())
    }

    fn input(&self, rank: usize) -> Vec<u8> {
        self.0[rank].concat()
    }

    fn result(&self, rank: usize) -> Vec<u8> {
        self.0.iter().map(|row| &row[rank][..]).collect::<Vec<_>>().concat()
    }

    fn larger_total(&self, rank: usize) -> usize {
        self.input(rank).len().max(self.result(rank).len())
    }
}

fn padded(mut bytes: Vec<u8>, len: usize) -> Vec<u8> {
    bytes.resize(len, GUARD);
    bytes
}

/// Even, sparse, all to one, one to all, a shift, mostly staying, or heavy-tailed.
fn skewed_counts(rng: &mut Rng, ranks: usize, per_rank: usize) -> Vec<Vec<usize>> {
    let (kind, special, block) = (rng.u8(..7), rng.usize(..ranks), per_rank / ranks);
    let mut count = |from: usize, to: usize| match kind {
        0 => rng.usize(block / 2..=block),
        1 => usize::from(rng.u8(..4) == 0) * rng.usize(..=4 * block),
        2 => usize::from(to == special) * rng.usize(..=2 * block),
        3 => usize::from(from == special) * rng.usize(..=2 * block),
        4 => usize::from(to == (from + special) % ranks) * rng.usize(..=per_rank),
        5 if from == to => per_rank,
        5 => rng.usize(..=block / 20),
        _ => 4 * block / rng.usize(1..=40),
    };
    (0..ranks).map(|from| (0..ranks).map(|to| count(from, to)).collect()).collect()
}

fn in_place(
    (layout, settings): (&Layout, &Settings),
    counts: &[Vec<usize>],
    width: usize,
    capacity: impl Fn(usize) -> usize,
    budget: impl Fn(usize) -> usize,
) -> Job<InPlace> {
    let payload = Payload::new(counts, width);
    Job::new(layout, |member, builder| {
        let (rank, member) = (member.rank, Participant { settings: settings.clone(), ..member });
        let collective = InPlace::new(member, &counts[rank], width, capacity(rank), budget(rank), builder).unwrap();
        (collective, Vec::new(), padded(payload.input(rank), capacity(rank)))
    })
}

#[track_caller]
fn assert_exchanged(job: &Job<InPlace>, counts: &[Vec<usize>], payload: &Payload, seed: u64) {
    for (rank, received) in transposed(counts).iter().enumerate() {
        let buffer = &job.memories[rank].recv;
        assert!(buffer.starts_with(&payload.result(rank)), "rank {rank}, seed {seed}");
        assert!(buffer[payload.larger_total(rank)..].iter().all(|&byte| byte == GUARD), "rank {rank}, seed {seed}");
        assert_eq!(job.collectives[rank].received_counts(), received);
    }
}

#[test]
fn in_place_exchanges_end_right_under_the_least_budget_that_a_refusal_names_and_under_larger_ones() {
    under_tight_budgets("", 4, |_, _| {});
}

#[test]
fn in_place_exchanges_over_the_budget_of_connections_join_only_ranks_of_one_index() {
    under_tight_budgets("connections=1, alltoall=indexed", 2, |layout, (from, to)| {
        let is_index_of = |a: usize, b: usize| {
            layout.local_rank(a) % layout.ranks_on(layout.node_of(b)).len() == layout.local_rank(b)
        };
        assert!(layout.node_of(from) == layout.node_of(to) || is_index_of(from, to) || is_index_of(to, from));
    });
}

/// The exchange of grants then has tags of its own among the rows'.
#[test]
fn in_place_exchanges_end_right_beside_an_indexed_alltoall() {
    under_tight_budgets("alltoall=indexed", 1, |_, _| {});
}

fn under_tight_budgets(settings: &str, repeats: u64, check_pair: impl Fn(&Layout, (usize, usize))) {
    let settings: Settings = settings.parse().unwrap();
    let with_settings = |member| Participant { settings: settings.clone(), ..member };
    for (ranks, repeat) in (1..=33)
        .flat_map(|ranks| (0..if ranks <= 6 { 15 * repeats } else { repeats }).map(move |repeat| (ranks, repeat)))
    {
        let seed = 100 * ranks as u64 + repeat;
        let mut rng = Rng::with_seed(seed);
        let (layout, width) = (ragged_layout(&mut rng, ranks), rng.usize(1..=3));
        let per_rank = rng.choice([0, 40, 3000, 20_000, 20_000]).unwrap();
        let counts = skewed_counts(&mut rng, ranks, per_rank);
        let payload = Payload::new(&counts, width);
        let capacities: Vec<_> =
            (0..ranks).map(|rank| payload.larger_total(rank) + rng.choice([0, 0, 1, 999]).unwrap()).collect();
        let extras: Vec<_> = (0..ranks).map(|_| if repeat % 2 == 0 { 0 } else { rng.usize(..1 << 17) }).collect();
        // A rank that is alone in objecting learns the least that it needs.
        let least = |rank: usize| {
            let mut probe = Job::new(&layout, |member, builder| {
                let budget = if member.rank == rank { 0 } else { usize::MAX };
                let capacity = if member.rank == rank { capacities[rank] } else { 0 };
                (
                    InPlace::new(with_settings(member), &vec![0; ranks], width, capacity, budget, builder).unwrap(),
                    Vec::new(),
                    Vec::new(),
                )
            });
            match probe.run() {
                Err(PlanError::Budget { rank: objector, needed_bytes, budget_bytes: 0 }) if objector == rank => {
                    needed_bytes
                }
                other => panic!("{other:?}"),
            }
        };
        let budgets: Vec<_> = (0..ranks).map(|rank| least(rank) + extras[rank]).collect();
        let mut job = in_place((&layout, &settings), &counts, width, |rank| capacities[rank], |rank| budgets[rank]);
        assert!(job.collectives.iter().zip(&budgets).all(|(collective, &budget)| collective.scratch_bytes() < budget));
        assert_eq!(job.run(), Ok(()), "seed {seed}");
        assert_exchanged(&job, &counts, &payload, seed);
        job.pairs.into_iter().for_each(|pair| check_pair(&layout, pair));
    }
}

#[test]
fn in_place_bytes_are_copied_about_once_besides_their_journey() {
    for seed in 0..14 {
        let counts = skewed_counts(&mut Rng::with_seed(seed), 4, 2 << 20);
        let payload = Payload::new(&counts, 1);
        let mut job = in_place(
            (&one_node(4), &Settings::default()),
            &counts,
            1,
            |rank| payload.larger_total(rank),
            |_| 256 << 10,
        );
        job.run().unwrap();
        assert_exchanged(&job, &counts, &payload, seed);
        let (all, own): (usize, usize) = (counts.iter().flatten().sum(), (0..4).map(|rank| counts[rank][rank]).sum());
        assert!(job.copied_bytes <= (all + own) * 21 / 20, "{} of {all} bytes, seed {seed}", job.copied_bytes);
    }
}

#[test]
fn a_block_that_stays_and_shifts_a_little_is_copied_only_once() {
    let counts = [vec![1 << 20, 100], vec![5000, 1 << 20]];
    let payload = Payload::new(&counts, 1);
    let mut job =
        in_place((&one_node(2), &Settings::default()), &counts, 1, |rank| payload.larger_total(rank), |_| 256 << 10);
    job.run().unwrap();
    assert_exchanged(&job, &counts, &payload, 0);
    assert!(job.copied_bytes < (1 << 20) * 11 / 10, "{}", job.copied_bytes);
}

#[test]
fn an_in_place_exchange_that_cannot_be_done_is_refused_everywhere_with_the_data_untouched() {
    let counts = [vec![1, 1, 5], vec![1, 1, 5], vec![1, 1, 1]];
    let refusal = |capacity: usize, width_on_1: usize| {
        let mut job = Job::new(&one_node(3), |member, builder| {
            let rank = member.rank;
            let width = if rank == 1 { width_on_1 } else { 2 };
            let collective = InPlace::new(member, &counts[rank], width, capacity, 1 << 20, builder).unwrap();
            (collective, Vec::new(), (0..capacity as u8).collect())
        });
        let error = job.run().unwrap_err();
        assert!(job.memories.iter().all(|memory| memory.recv.iter().copied().eq(0..capacity as u8)));
        error
    };
    assert_eq!(refusal(21, 2), PlanError::NoRoom { rank: 2, needed_bytes: 22, capacity_bytes: 21 });
    assert_eq!(refusal(13, 2), PlanError::NoRoom { rank: 0, needed_bytes: 14, capacity_bytes: 13 });
    assert_eq!(refusal(22, 1), PlanError::Width { rank: 0, peer: 1, theirs: 1 });
}

#[test]
fn rows_arrive_with_their_counts_or_are_refused_everywhere_if_one_rank_lacks_room() {
    for (ranks, repeat) in (1..=33).flat_map(|ranks| (0..4).map(move |repeat| (ranks, repeat))) {
        let mut rng = Rng::with_seed(100 * ranks as u64 + repeat);
        let (layout, per_peer, row_bytes) = (ragged_layout(&mut rng, ranks), rng.usize(1..=6), rng.usize(1..=5));
        let groups: Vec<Vec<usize>> =
            (0..ranks).map(|_| (0..ranks * per_peer).map(|_| rng.usize(..3)).collect()).collect();
        let totals: Vec<Vec<usize>> =
            groups.iter().map(|row| row.chunks(per_peer).map(|peer| peer.iter().sum()).collect()).collect();
        let payload = Payload::new(&totals, row_bytes);
        let start = |short: Option<usize>| {
            Job::new(&layout, |member, builder| {
                let rank = member.rank;
                let (send, capacity) =
                    (payload.input(rank), payload.result(rank).len() - usize::from(short == Some(rank)));
                let collective =
                    Counted::new(member, &groups[rank], per_peer, row_bytes, send.len(), Some(capacity), builder)
                        .unwrap();
                (collective, send, vec![GUARD; capacity])
            })
        };
        let mut job = start(None);
        job.run().unwrap();
        for rank in 0..ranks {
            assert_eq!(job.memories[rank].recv, payload.result(rank));
            let expected: Vec<_> = groups.iter().flat_map(|row| &row[rank * per_peer..][..per_peer]).copied().collect();
            assert_eq!(job.collectives[rank].received_counts(), expected);
        }
        if let Some(rank) = (0..ranks).rfind(|&rank| !payload.result(rank).is_empty()) {
            let (mut job, needed_bytes) = (start(Some(rank)), payload.result(rank).len());
            assert_eq!(job.run(), Err(PlanError::NoRoom { rank, needed_bytes, capacity_bytes: needed_bytes - 1 }));
            assert!(job.memories.iter().flat_map(|memory| &memory.recv).all(|&byte| byte == GUARD));
        }
    }
}

#[test]
fn send_counts_that_do_not_fit_are_refused_before_anything_is_sent() {
    let counted = |counts: &[usize]| {
        let member = Participant { rank: 0, layout: Arc::new(one_node(2)), settings: Default::default() };
        Counted::new(member, counts, 2, 4, 16, Some(16), &mut Builder::default()).err()
    };
    assert_eq!(counted(&[1, 1, 1, 1]), None);
    assert_eq!(counted(&[1, 1]), Some(PlanError::ListLength { side: "send", list: "counts", len: 2, expected: 4 }));
    assert_eq!(counted(&[1, 1, 1, 2]), Some(PlanError::ShortInput { needed_bytes: 20, send_bytes: 16 }));
    assert_eq!(
        counted(&[1, usize::MAX, 1, 2]),
        Some(PlanError::ShortInput { needed_bytes: usize::MAX, send_bytes: 16 })
    );
}
