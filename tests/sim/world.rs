//! A whole job in one thread: engines on the in-memory transport and on real shared-memory transports, taking turns as a seed decides.

use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use selvedge_fabric::endpoint::Limits;
use selvedge_fabric::sim::{FaultModel, Network, VERBS};
use selvedge_fabric::{Checks, Config, Engine, Rank, ShmConfig};

/// A job that has run this long in simulated time hangs.
const DEADLINE: Duration = Duration::from_secs(300);

pub struct World {
    pub seed: u64,
    pub random: fastrand::Rng,
    pub network: Network,
    pub engines: Vec<Engine>,
    /// Ranks that take no more turns.
    pub stopped: Vec<bool>,
    pub now: Duration,
    quiet_turns: u32,
    /// How many turns in a row must do nothing for time to pass.
    backoff: u32,
}

impl World {
    /// `size` ranks, of which `per_node` in a row share a node.
    pub fn new(seed: u64, size: usize, per_node: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let limits = Limits {
            inject_bytes: [16, 128][random.usize(..2)],
            message_bytes: [4096, 50_000, usize::MAX][random.usize(..3)],
            packet_bytes: [1024, 4096][random.usize(..2)],
            packet_window: [4, 32][random.usize(..2)],
            tag_bits: 16,
            remote_access: random.bool(),
            writes: !seed.is_multiple_of(3),
            pins: random.bool(),
            needs_greeting: false,
        };
        let weather = FaultModel { most_delay: random.u64(..30), refusal_percent: random.u8(..40), limits };
        let node_eager_bytes = random.bool().then_some(8192);
        Self::with(seed, random, [size, per_node], weather, Checks::default(), node_eager_bytes)
    }

    /// `size` ranks on a quick network with low limits, so that short messages take every course.
    pub fn small(seed: u64, [size, per_node]: [usize; 2], checks: Checks) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let inject_bytes = [16, 128][random.usize(..2)];
        let limits = Limits {
            inject_bytes,
            message_bytes: 1024,
            packet_bytes: 1024,
            packet_window: 32,
            tag_bits: 16,
            remote_access: random.bool(),
            writes: !seed.is_multiple_of(3),
            pins: random.bool(),
            needs_greeting: false,
        };
        let weather = FaultModel { most_delay: random.u64(..20), refusal_percent: random.u8(..40), limits };
        let mut world = Self::with(seed, random, [size, per_node], weather, checks, Some(200));
        world.backoff = 20 * size as u32;
        world
    }

    /// Two ranks whose long messages are read and written.
    pub fn with_remote_access(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let limits = Limits { message_bytes: [100_000, 1 << 30][random.usize(..2)], ..VERBS };
        let weather = FaultModel { most_delay: random.u64(5..30), refusal_percent: random.u8(..40), limits };
        let mut world = Self::with(seed, random, [2, 1], weather, Checks::default(), None);
        world.backoff = 100;
        world
    }

    fn with(
        seed: u64,
        random: fastrand::Rng,
        [size, per_node]: [usize; 2],
        weather: FaultModel,
        checks: Checks,
        node_eager_bytes: Option<usize>,
    ) -> Self {
        let network = Network::new(size, seed, weather);
        let ranks: Vec<Rank> = (0..size as Rank).collect();
        let mut engines = Vec::new();
        for node in ranks.chunks(per_node) {
            let memory = memfd_create("node", MFdFlags::MFD_CLOEXEC).unwrap();
            for &rank in node {
                let members = node.iter().map(|&rank| (rank, std::process::id() as i32)).collect();
                let mut config = Config { checks, ..Config::new(rank, size, seed ^ 0x5eed) };
                config.shm =
                    Some(ShmConfig { members, memory: memory.try_clone().unwrap(), way: way_of(seed, rank as usize) });
                config.eager_bytes = node_eager_bytes.filter(|_| per_node > 1);
                config.endpoint = (per_node < size).then(|| network.endpoint(rank));
                let mut engine = Engine::new(config).unwrap();
                ranks.iter().for_each(|&peer| engine.add_peer(peer, &[]).unwrap());
                engines.push(engine);
            }
        }
        let stopped = vec![false; size];
        Self { seed, random, network, engines, stopped, now: Duration::ZERO, quiet_turns: 0, backoff: 500 }
    }

    /// Two to six ranks, on one node or on several.
    pub fn any(seed: u64) -> Self {
        let size = 2 + seed as usize % 5;
        Self::new(seed, size, [1, 2, size][seed as usize / 5 % 3])
    }

    pub fn size(&self) -> usize {
        self.engines.len()
    }

    /// Gives one rank a few turns. Time passes only while nothing happens.
    pub fn step(&mut self) {
        let rank = self.random.usize(..self.engines.len());
        let turns = if self.stopped[rank] { 0 } else { self.random.usize(1..6) };
        let engine = &mut self.engines[rank];
        for _ in 0..turns {
            self.network.damage_shm(engine);
            self.quiet_turns = if engine.progress() { 0 } else { self.quiet_turns + 1 };
            engine.run_deferred();
        }
        if self.quiet_turns > self.backoff {
            self.quiet_turns = 0;
            self.now += Duration::from_millis(250);
            assert!(self.now < DEADLINE, "seed {}: the job hangs", self.seed);
            for (engine, _) in self.engines.iter_mut().zip(&self.stopped).filter(|(_, stopped)| !**stopped) {
                engine.handle_timeout(self.now);
            }
        }
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            self.step();
        }
    }

    /// A length near one of the protocol's limits, or anything.
    pub fn any_len(&mut self) -> usize {
        let near = [0, 16, 960, 4096, 8192, 32768, 65536, 300_000][self.random.usize(..8)];
        if self.random.u8(..4) == 0 { self.random.usize(..=near) } else { (near + self.random.usize(..3)).max(1) - 1 }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("that was seed {}", self.seed);
        } else {
            assert_eq!(self.network.stale_accesses(), 0, "seed {}", self.seed);
        }
    }
}

/// The seeds to run: `SELVEDGE_TEST_SEEDS` of them, or a few hundred.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SELVEDGE_TEST_SEEDS").map_or(150, |count| count.parse().unwrap())
}

/// The bytes of the message that `label` stands for.
pub fn pattern(label: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(label).fill(&mut bytes);
    bytes
}

/// How a rank moves bulk on its node: as the chooser asks, all ranks in one way, or each in its own.
pub fn way_of(seed: u64, rank: usize) -> Option<selvedge_fabric::Way> {
    let mut random = fastrand::Rng::with_seed(seed);
    let way = random.usize(..8) + if random.u8(..4) == 0 { rank } else { 0 };
    selvedge_fabric::Way::ALL.get(way % 8).map(|way| way.1)
}
