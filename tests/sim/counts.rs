//! What the network transport costs on a ConnectX, counted for a few live ranks of a job of any size.

use std::ptr::NonNull;
use std::time::Duration;

use selvedge_fabric::endpoint::Limits;
use selvedge_fabric::sim::{FaultModel, Network, Nic, VERBS};
use selvedge_fabric::{CallId, Config, Engine, MatchKey, Rank, RequestId, Task};

use crate::span;
use crate::steps::{AllAtOnce, Step};
use crate::world::pattern;

const SIZES: [usize; 2] = [2, 32_768];

/// Ranks on a network that moves only in whole flights.
struct Cluster {
    engines: Vec<Engine>,
    network: Network,
}

fn key(peer: usize) -> MatchKey {
    MatchKey { context: 0, tag: 0, peer: peer as Rank }
}

impl Cluster {
    fn new(size: usize, live: usize) -> Self {
        Self::with(size, live, VERBS, Nic::connectx(1))
    }

    fn with(size: usize, live: usize, limits: Limits, nic: Nic) -> Self {
        let network = Network::new(size, 1, FaultModel { most_delay: 0, refusal_percent: 0, limits }).with_nic(nic);
        network.fly();
        let start = |rank: Rank| {
            let config = Config { endpoint: Some(network.endpoint(rank)), ..Config::new(rank, size, 7) };
            let mut engine = Engine::new(config).unwrap();
            (0..live as Rank).for_each(|peer| engine.add_peer(peer, &[]).unwrap());
            engine
        };
        Self { engines: (0..live as Rank).map(start).collect(), network }
    }

    fn work(&mut self) {
        self.engines.iter_mut().for_each(|engine| while engine.progress() {});
    }

    /// How many flights pass until `rank` has ended these requests.
    fn flights(&mut self, rank: usize, requests: &[RequestId]) -> usize {
        self.work();
        let mut flights = 0;
        while !requests.iter().all(|&id| self.engines[rank].is_done(id)) {
            self.network.fly();
            self.work();
            flights += 1;
            assert!(flights < 10_000, "it hangs");
        }
        requests.iter().for_each(|&id| _ = self.engines[rank].take(id).unwrap());
        flights
    }

    fn settle(&mut self) {
        for _ in 0..4 {
            self.network.fly();
            self.work();
        }
    }

    /// The flights that `count` messages in a row take to reach rank 0's posted receives.
    fn stream(&mut self, from: usize, count: usize, len: usize) -> usize {
        let (mut data, mut rooms) = (pattern(len as u64, len), vec![vec![0; len]; count]);
        let receives = Vec::from_iter(rooms.iter_mut().map(|room| self.engines[0].recv(key(from), span(room))));
        let sends = Vec::from_iter((0..count).filter_map(|_| self.engines[from].send(key(0), span(&mut data), false)));
        let flights = self.flights(0, &receives);
        assert!(rooms.iter().all(|room| *room == data));
        self.flights(from, &sends);
        self.settle();
        flights
    }

    fn start(&mut self, rank: usize, task: &mut AllAtOnce) -> RequestId {
        // SAFETY: each test leaves its tasks alone until they are done.
        unsafe { self.engines[rank].start_task(NonNull::from(task as &mut dyn Task)) }
    }
}

/// A task that sends each block of `bytes` to rank 0, or receives it from rank 1.
fn blocks(step: Step, bytes: &mut [u8], block_bytes: usize) -> AllAtOnce {
    let (mut task, sends) = (AllAtOnce::default(), matches!(step, Step::Send));
    task.signature = 1;
    task.buffers[usize::from(!sends)] = Some(span(bytes));
    let keys = (0..).map(|tag| MatchKey { context: 1, tag, peer: (!sends).into() });
    task.steps.extend(keys.zip(bytes.chunks_mut(block_bytes)).map(|(key, block)| (step, key, span(block))));
    task
}

#[test]
fn a_message_takes_one_flight_up_to_128_kib_and_three_beyond() {
    for size in SIZES {
        for (len, flights) in [(8, 1), (4096, 1), (16 << 10, 1), (128 << 10, 1), ((128 << 10) + 1, 3), (4 << 20, 3)] {
            let mut cluster = Cluster::new(size, 2);
            (0..2).for_each(|_| _ = cluster.stream(1, 1, len));
            for _ in 0..if len < 1 << 20 { 20 } else { 1 } {
                assert_eq!(cluster.stream(1, 1, len), flights, "{len} bytes in a job of {size}");
            }
        }
    }
}

#[test]
fn a_burst_of_64_packets_takes_three_flights() {
    for size in SIZES {
        let mut cluster = Cluster::new(size, 2);
        cluster.stream(1, 64, 16_000);
        for between in 0..8 {
            // This leaves different credits due each time.
            cluster.stream(1, 5 * between, 16_000);
            assert!(cluster.stream(1, 64, 16_000) <= 3, "in a job of {size}");
        }
    }
}

#[test]
fn a_collectives_block_takes_one_flight_if_its_receiver_is_first_and_two_if_they_cross() {
    for (size, remote_access) in SIZES.into_iter().flat_map(|size| [(size, true), (size, false)]) {
        for (len, is_first) in
            [8, 4096, 16 << 10, 100_000, 4 << 20].map(|len| (len, true)).into_iter().chain([(100_000, false)])
        {
            let (mut data, mut room) = (pattern(1, len), vec![0; len]);
            let mut tasks = [blocks(Step::Recv(None), &mut room, len), blocks(Step::Send, &mut data, len)];
            let mut cluster = Cluster::with(size, 2, Limits { remote_access, ..VERBS }, Nic::connectx(1));
            let receive = cluster.start(0, &mut tasks[0]);
            if is_first {
                cluster.settle();
            }
            let send = cluster.start(1, &mut tasks[1]);
            assert_eq!(cluster.flights(0, &[receive]), if is_first { 1 } else { 2 }, "{len} bytes in a job of {size}");
            cluster.flights(1, &[send]);
            assert!(room == data);
            // Nothing but headers has been copied.
            assert!(len < 16 << 10 || cluster.network.counts(0).copied_bytes < 1000);
        }
    }
}

#[test]
fn a_receiver_finishes_while_its_sender_computes() {
    let (mut data, mut room) = (pattern(1, 1 << 20), vec![0; 1 << 20]);
    let mut cluster = Cluster::new(2, 2);
    cluster.engines[1].send(key(0), span(&mut data), false).unwrap();
    let _computing = cluster.engines.pop();
    let receive = cluster.engines[0].recv(key(1), span(&mut room));
    assert_eq!(cluster.flights(0, &[receive]), 3);
    assert!(room == data);
}

#[test]
fn an_8_byte_message_costs_at_most_1_1_packets() {
    for size in SIZES {
        let mut cluster = Cluster::new(size, 2);
        (0..200).for_each(|_| assert_eq!(cluster.stream(1, 1, 8), 1));
        let packets = cluster.network.counts(0).packets + cluster.network.counts(1).packets;
        assert!((200..=220).contains(&packets), "{packets} in a job of {size}");
    }
}

/// How many of `count` messages rank 0 holds for `from` while it receives none.
fn held(cluster: &mut Cluster, from: usize, data: &mut [u8], count: usize) -> usize {
    let waiting = Vec::from_iter((0..count).filter_map(|_| cluster.engines[from].send(key(0), span(data), false)));
    (0..3).for_each(|_| cluster.settle());
    count - waiting.into_iter().filter(|&id| !cluster.engines[from].has_ended(id)).count()
}

#[test]
fn loans_stay_within_the_pool_and_idle_peers_give_theirs_back() {
    const SENDERS: usize = 48;
    const LEN: usize = 128 << 10;
    let mut data = vec![1; LEN];
    let warm = || {
        let mut cluster = Cluster::new(4096, SENDERS + 2);
        (1..=SENDERS).for_each(|from| (0..2).for_each(|_| _ = cluster.stream(from, 4, LEN)));
        cluster
    };
    let mut cluster = warm();
    let flood: usize = (1..=SENDERS).map(|from| held(&mut cluster, from, &mut data, 10) * LEN).sum();
    // The pool, and each sender's base of 64 MiB / 4,096.
    assert!((16 << 20..=(32 << 20) + SENDERS * (16 << 10)).contains(&flood), "{flood}");

    let (mut cluster, late) = (warm(), SENDERS + 1);
    for second in 1..5 {
        (0..2).for_each(|_| _ = cluster.stream(late, 8, LEN));
        cluster.engines[0].handle_timeout(Duration::from_secs(second));
        cluster.settle();
    }
    assert!(held(&mut cluster, late, &mut data, 10) >= 4);
    assert_eq!((1..=SENDERS).map(|from| held(&mut cluster, from, &mut data, 1)).sum::<usize>(), 0);
}

#[test]
fn a_rank_of_32_768_pins_under_64_mib_though_none_of_its_peers_reads() {
    let mut data = vec![1; 2000];
    let mut cluster = Cluster::new(32_768, 1);
    let engine = &mut cluster.engines[0];
    for peer in 1..2000 {
        engine.add_peer(peer as Rank, &[]).unwrap();
        engine.send(key(peer), span(&mut data), false);
    }
    let counts = cluster.network.counts(0);
    assert!(counts.packets >= 512 && counts.transport_pinned_bytes < 52 << 20, "{counts:?}");
}

#[test]
fn a_call_registers_each_buffer_once_and_slices_that_are_used_in_turn_are_not_registered() {
    const BLOCK: usize = 20_000;
    let (mut data, mut room) = (pattern(1, 1500 * BLOCK), vec![0; 1500 * BLOCK]);
    let mut tasks = [blocks(Step::Recv(None), &mut room, BLOCK), blocks(Step::Send, &mut data, BLOCK)];
    let mut cluster = Cluster::new(2, 2);
    let calls = |cluster: &Cluster| [0, 1].map(|rank| cluster.network.counts(rank).registration_calls);
    let before = calls(&cluster);
    let requests = [0, 1].map(|rank| cluster.start(rank, &mut tasks[rank]));
    (0..2).for_each(|rank| _ = cluster.flights(rank, &[requests[rank]]));
    assert!(room == data);
    assert_eq!(calls(&cluster), before.map(|calls| calls + 1));

    // Each slice is too long to be eager. They overlap, which spares memory.
    let mut cluster = Cluster::new(2, 2);
    for start in (0..1500 * 64).step_by(64).cycle().take(3000) {
        let receive = cluster.engines[0].recv(key(1), span(&mut room[start..][..130 << 10]));
        let send = cluster.engines[1].send(key(0), span(&mut data[start..][..130 << 10]), false);
        cluster.flights(0, &[receive]);
        cluster.flights(1, send.as_slice());
    }
    assert!([0, 1].iter().all(|&rank| cluster.network.counts(rank).registrations < 10));
}

#[test]
fn a_receive_within_the_extent_of_the_send_buffer_is_registered_for_writing() {
    const BLOCK: usize = 100_000;
    let mut buffers = [pattern(0, 3 * BLOCK), pattern(1, 3 * BLOCK)];
    let mut tasks = [0, 1].map(|rank| {
        let (bytes, mut task) = (&mut buffers[rank], AllAtOnce::default());
        (task.signature, task.buffers) = (1, [Some(span(bytes)), Some(span(&mut bytes[BLOCK..2 * BLOCK]))]);
        let key = MatchKey { context: 1, ..key(1 - rank) };
        task.steps = vec![
            (Step::Send, key, span(&mut bytes[..BLOCK])),
            (Step::Recv(None), key, span(&mut bytes[BLOCK..2 * BLOCK])),
        ];
        task
    });
    let mut cluster = Cluster::new(2, 2);
    let requests = [0, 1].map(|rank| cluster.start(rank, &mut tasks[rank]));
    (0..2).for_each(|rank| _ = cluster.flights(rank, &[requests[rank]]));
    assert!((0..2).all(|rank| buffers[rank][BLOCK..2 * BLOCK] == buffers[1 - rank][..BLOCK]));
}

#[test]
fn a_call_that_is_asked_about_while_it_runs_inline_is_not_taken_for_over() {
    let (mut data, mut room) = ([7; 8], [0; 8]);
    let mut tasks = [blocks(Step::Recv(None), &mut room, 8), blocks(Step::Send, &mut data, 8)];
    let mut cluster = Cluster::new(2, 2);
    let call = CallId { context: 1, number: 0, signature: 1, ..CallId::default() };
    cluster.engines.iter_mut().for_each(|engine| engine.note_call(call));
    let receive = cluster.start(0, &mut tasks[0]);
    for second in 1..10 {
        assert!(!cluster.engines[0].is_done(receive));
        cluster.engines[0].handle_timeout(Duration::from_secs(second));
        for _ in 0..3 {
            while cluster.engines[0].progress() {}
            cluster.network.fly();
            let other = MatchKey { context: 1, tag: 5, peer: 0 };
            assert!(cluster.engines[1].try_recv(other, Some(1), (span(&mut [0; 8]), None), true).is_err());
        }
    }
    cluster.start(1, &mut tasks[1]);
    cluster.flights(0, &[receive]);
    assert_eq!(room, data);
}

#[test]
fn at_the_memlock_limit_a_message_is_staged_and_out_of_queue_pairs_the_job_says_so() {
    let nic = Nic { memlock_bytes: 48 << 20, ..Nic::connectx(1) };
    let mut cluster = Cluster::with(2, 2, VERBS, nic);
    cluster.stream(1, 1, 12 << 20);
    assert!(cluster.network.counts(0).copied_bytes >= 12 << 20);

    let mut cluster = Cluster::with(8, 4, VERBS, Nic { queue_pairs: 2, ..nic });
    (1..4).for_each(|peer| _ = cluster.engines[0].send(key(peer), span(&mut []), false));
    assert!(cluster.engines[0].failure().unwrap().message.contains("queue pairs"));
    assert_eq!(cluster.network.most_queue_pairs(), 2);
}

#[test]
fn a_note_that_another_job_guesses_ends_no_receive() {
    let (mut data, mut room) = (pattern(1, 1 << 20), vec![0; 1 << 20]);
    let mut tasks = [blocks(Step::Recv(None), &mut room, 1 << 20), blocks(Step::Send, &mut data, 1 << 20)];
    let mut cluster = Cluster::new(2, 2);
    let receive = cluster.start(0, &mut tasks[0]);
    (0..1000).for_each(|note| cluster.network.feign_write(0, note));
    cluster.settle();
    assert_eq!(cluster.engines[0].counters().dropped_packets, 1000);
    cluster.start(1, &mut tasks[1]);
    cluster.flights(0, &[receive]);
    assert!(room == data);
}
