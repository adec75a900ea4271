//! Runs a program of the public API on many ranks of one thread, each a coroutine with a real engine.
//!
//! A seed decides the order of their turns and how the network behaves. The clock is virtual: it moves only while
//! nothing else does, so minutes of waiting cost milliseconds.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use nix::sys::memfd::{MFdFlags, memfd_create};
use selvedge::{Comm, Result};
use selvedge_coll::exec::describe_signature;
use selvedge_coll::select::Settings;
use selvedge_fabric::endpoint::Limits;
use selvedge_fabric::sim::virtual_time::{self, Simulation};
use selvedge_fabric::sim::{FaultModel, Network, Nic};
use selvedge_fabric::{Checks, Config, Counters, Member, Rank, ShmConfig};
use selvedge_topo::Layout;

/// As long as a progress thread stays away.
const TICK: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(600);
/// Time passes after this many rounds in which no rank did anything. A packet is under way for fewer.
const QUIET_ROUNDS: u32 = 12;

/// What the rank whose turn it is does until the clock shows a time.
#[derive(Clone, Copy)]
enum Pause {
    /// Its progress thread still answers for it.
    Computing(Duration),
    Stopped(Duration),
}

thread_local! {
    static YIELDER: Cell<*const Yielder<(), Option<Pause>>> = const { Cell::new(std::ptr::null()) };
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static REPORTS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

fn suspend(pause: Option<Pause>) {
    let yielder = YIELDER.get();
    // SAFETY: it is that of the running coroutine, which sets it as it starts and whenever it goes on.
    unsafe { &*yielder }.suspend(pause);
    YIELDER.set(yielder);
}

/// The virtual time since the job began.
pub fn now() -> Duration {
    NOW.get()
}

/// Keeps this rank out of the library.
pub fn compute(time: Duration) {
    suspend(Some(Pause::Computing(now() + time)));
}

/// Stops this rank, its progress thread included, as SIGSTOP would.
pub fn stop(time: Duration) {
    suspend(Some(Pause::Stopped(now() + time)));
}

/// How the ranks of a job reach each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nodes {
    One,
    /// This many ranks in a row share each.
    Of(usize),
    /// Ranks are dealt to this many in turn.
    Cyclic(usize),
}

pub const TRANSPORTS: [Nodes; 2] = [Nodes::One, Nodes::Of(1)];

#[derive(Clone, Debug)]
pub struct Job {
    pub seed: u64,
    pub size: usize,
    pub nodes: Nodes,
    pub checks: Checks,
    /// How many ranks in a row share a CPU.
    pub ranks_per_cpu: usize,
    pub nic: Nic,
}

/// How a job went.
pub struct Outcome {
    /// What each rank's program gave, or else its finishing.
    pub results: Vec<Result<()>>,
    /// What each rank had done when its program ended.
    pub counters: Vec<Counters>,
    /// The lines for the user.
    pub reports: Vec<String>,
    /// The most rounds in a row in which all ranks waited and nothing happened.
    pub longest_standstill: u32,
}

impl Outcome {
    #[track_caller]
    pub fn assert_all_succeeded(&self) {
        self.results.iter().for_each(|result| assert!(result.is_ok(), "{result:?}"));
    }

    #[track_caller]
    pub fn errors(&self) -> impl Iterator<Item = &selvedge::Error> {
        assert!(self.results.iter().all(Result::is_err), "{:?}", self.results);
        self.results.iter().filter_map(|result| result.as_ref().err())
    }
}

impl Job {
    pub fn new(seed: u64, size: usize, nodes: Nodes) -> Self {
        Self { seed, size, nodes, checks: Checks::default(), ranks_per_cpu: 1, nic: Nic::connectx(1) }
    }

    fn node_of(&self, rank: usize) -> usize {
        match self.nodes {
            Nodes::One => 0,
            Nodes::Of(ranks) => rank / ranks,
            Nodes::Cyclic(nodes) => rank % nodes,
        }
    }

    fn start(&self, random: &mut fastrand::Rng) -> Vec<(Member, Comm)> {
        let limits = Limits {
            inject_bytes: [16, 128][random.usize(..2)],
            message_bytes: [50_000, usize::MAX][random.usize(..2)],
            packet_bytes: [1024, 16 << 10][random.usize(..2)],
            packet_window: [4, 32][random.usize(..2)],
            tag_bits: 16,
            remote_access: random.bool(),
            writes: !self.seed.is_multiple_of(3),
            pins: random.bool(),
            needs_greeting: false,
        };
        let weather = FaultModel { most_delay: random.u64(..10), refusal_percent: random.u8(..30), limits };
        let network = Network::new(self.size, self.seed, weather).with_nic(self.nic);
        let layout = Layout::of_nodes((0..self.size).map(|rank| self.node_of(rank) as u32));
        let memories = Vec::from_iter((0..layout.node_count()).map(|_| memfd_create("node", MFdFlags::MFD_CLOEXEC)));
        let start = |rank: usize| {
            let local = (0..self.size).filter(|&peer| self.node_of(peer) == self.node_of(rank));
            let members = local.map(|peer| (peer as Rank, std::process::id() as i32)).collect();
            let memory = memories[self.node_of(rank)].as_ref().unwrap().try_clone().unwrap();
            let config = Config {
                shm: Some(ShmConfig { members, memory, way: crate::world::way_of(self.seed, rank) }),
                endpoint: (layout.node_count() > 1).then(|| network.endpoint(rank as Rank)),
                describe_signature,
                checks: self.checks,
                ..Config::new(rank as Rank, self.size, self.seed ^ 0x5eed)
            };
            let member = Member::start(config, false).unwrap();
            let mut engine = member.worker().lock();
            (0..self.size as Rank).for_each(|peer| engine.add_peer(peer, &[]).unwrap());
            engine.set_oversubscribed(self.ranks_per_cpu > 1, Some((rank / self.ranks_per_cpu) as u32));
            drop(engine);
            let mut settings = Settings::default();
            settings.ranks_per_cpu = self.ranks_per_cpu as _;
            let world = selvedge::sim::world(&member, rank, layout.clone(), settings);
            (member, world)
        };
        (0..self.size).map(start).collect()
    }

    /// Runs `program` on each rank, which then finishes, or after an error leaves. A panic names the job.
    pub fn run(&self, program: impl Fn(&Comm) -> Result<()> + 'static) -> Outcome {
        catch_unwind(AssertUnwindSafe(|| self.drive(Rc::new(program)))).unwrap_or_else(|panic| {
            eprintln!("that was {self:?}, at {:?}", now());
            resume_unwind(panic)
        })
    }

    fn drive(&self, program: Rc<impl Fn(&Comm) -> Result<()> + 'static>) -> Outcome {
        let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(self.seed));
        let set_clock = |now| {
            NOW.set(now);
            let report = |line: &str| REPORTS.with_borrow_mut(|reports| reports.push(line.into()));
            virtual_time::enter(Simulation { now: began + now, switch: || suspend(None), report });
        };
        set_clock(Duration::ZERO);
        let (size, fenced) = (self.size, Rc::new(Cell::new(0)));
        let counters = Rc::new(RefCell::new(vec![Counters::default(); size]));
        let ranks = self.start(&mut random).into_iter().map(|(member, world)| {
            let counters = counters.clone();
            let (worker, program, fenced) = (member.worker().clone(), program.clone(), fenced.clone());
            let coroutine = Coroutine::with_stack(DefaultStack::new(1 << 20).unwrap(), move |yielder, ()| {
                YIELDER.set(yielder);
                // After a panic nothing may wait, so nothing is dropped.
                let member = ManuallyDrop::new(member);
                let (result, mut arrived) = (program(&world), false);
                let counted = member.worker().lock().counters();
                counters.borrow_mut()[world.rank()] = counted;
                let member = ManuallyDrop::into_inner(member);
                result?;
                selvedge::sim::finish(member, &world, || {
                    fenced.set(fenced.get() + usize::from(!std::mem::replace(&mut arrived, true)));
                    suspend(None);
                    Some(fenced.get() == size)
                })
            });
            (worker, coroutine, None::<Pause>)
        });
        let mut ranks = ManuallyDrop::new(Vec::from_iter(ranks));
        let mut results = Vec::from_iter((0..size).map(|_| None));
        let (mut order, mut activity, mut quiet, mut longest_standstill) = (Vec::from_iter(0..size), 0, 0, 0);
        while !order.is_empty() {
            random.shuffle(&mut order);
            // Some ranks fall behind, but not while the job is quiet.
            let skipped = if quiet == 0 { random.usize(..order.len()) } else { 0 };
            for &rank in &order[skipped..] {
                let (_, coroutine, pause) = &mut ranks[rank];
                if !matches!(*pause, Some(Pause::Computing(until) | Pause::Stopped(until)) if now() < until) {
                    match coroutine.resume(()) {
                        CoroutineResult::Yield(next) => *pause = next,
                        CoroutineResult::Return(result) => results[rank] = Some(result),
                    }
                }
            }
            order.retain(|&rank| results[rank].is_none());
            let total = ranks.iter().map(|rank| virtual_time::activity(&rank.0)).sum();
            quiet = if std::mem::replace(&mut activity, total) == total { quiet + 1 } else { 0 };
            longest_standstill = longest_standstill.max(quiet);
            let awake =
                order.iter().map(|&rank| &ranks[rank]).filter(|rank| !matches!(rank.2, Some(Pause::Stopped(_))));
            if quiet > 0 && quiet % QUIET_ROUNDS == 0 {
                set_clock(now() + TICK);
                assert!(now() < DEADLINE, "the job hangs: {:?}", REPORTS.take());
                awake.for_each(|rank| virtual_time::visit(&rank.0));
            }
        }
        drop(ManuallyDrop::into_inner(ranks));
        Outcome {
            results: results.into_iter().flatten().collect(),
            counters: counters.take(),
            reports: REPORTS.take(),
            longest_standstill,
        }
    }
}

/// Each of `cases` on each transport, with a seed.
pub fn on_both_transports<T: Copy>(cases: &[T]) -> impl Iterator<Item = (u64, Nodes, T)> {
    let all = cases.iter().flat_map(|&case| TRANSPORTS.map(|nodes| (nodes, case)));
    (0..).zip(all).map(|(seed, (nodes, case))| (seed, nodes, case))
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "`{text}` does not say `{word}`"));
}
