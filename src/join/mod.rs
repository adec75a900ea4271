//! Joins a job: a few fences and O(log P) look-ups through the launcher, and the rest over the fabric.

mod cards;
mod network;
mod terms;

use std::io::Write;
use std::time::Duration;

use cards::Card;
use selvedge_coll::exec::{CommCore, describe_signature};
use selvedge_coll::select::{NetworkKind, Settings};
use selvedge_fabric::ofi::prepare_environment;
use selvedge_fabric::{Checks, Config, Member, Rank, Threads, Transport};
use selvedge_job::{Bootstrap, Identity, LocalPeers, find_local_peers};
use selvedge_topo::{CpuSet, Layout, OwnPlacement, place_self, without_float_traps};
use serde::Serialize;
use serde::de::DeserializeOwned;
use terms::Terms;

use crate::error::Cause;
use crate::tuning::{Shape, Tuning};
use crate::{Comm, Job, OptionError, Options, Result, Shm};

/// Joins the job that this process was started in, with the options that the environment sets.
///
/// It works under `selvedge run`, `srun`, `mpirun` and `mpiexec`. A program started alone is a job of one rank.
/// Call it once, before starting threads: some providers are set up through the environment.
///
/// ```
/// let job = selvedge::init()?;
/// let world = job.world();
/// assert!(world.rank() < world.size());
/// job.finish()?;
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// # Errors
/// `Setup` if a variable is wrong, the ranks' options differ, the launcher or the provider cannot be used, or another
/// rank cannot join. `Resource` if the transports cannot get their memory, descriptors or thread.
#[doc(alias("MPI_Init", "MPI_Init_thread"))]
pub fn init() -> Result<Job> {
    join_through_launcher(Options::from_env())
}

/// Like [`init`], with these options.
///
/// ```
/// let options = selvedge::Options::from_env()?.timeout(std::time::Duration::from_secs(600));
/// let job = selvedge::init_with(options)?;
/// assert_eq!(job.world().allreduce_one(1, selvedge::Sum)?, job.world().size());
/// job.finish()?;
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// # Errors
/// As for [`init`].
#[doc(alias("MPI_Init", "MPI_Init_thread"))]
pub fn init_with(options: Options) -> Result<Job> {
    join_through_launcher(Ok(options))
}

/// A rank whose options are wrong comes too, to tell the others.
fn join_through_launcher(options: Result<Options, OptionError>) -> Result<Job> {
    let was_alone = Threads::default().are_the_only_others();
    let identity = Identity::peek().map_err(|error| Cause::setup(error).of("init", None))?;
    // PMIx starts threads, after which the environment is no longer safe to change.
    if let (Some(job), Some(size)) = (&identity.job, identity.size) {
        prepare_environment(job, size as _);
    }
    let joined = without_float_traps(|| join(Bootstrap::detect()?, options));
    let job = joined.map_err(|cause| cause.of("init", Some(identity.rank)))?;
    // No code of the program's has run meanwhile, so it started none of them.
    if let Some(threads) = Threads::others().filter(|_| was_alone) {
        job.world().worker().lock().set_own_threads(threads);
    }
    Ok(job)
}

/// Joins a job as `rank` of `size` without a launcher, as under torchrun or in a program that already has MPI.
///
/// `allgather(mine, all)` must fill `all` with every rank's `mine`, which are equally long, in rank order. All ranks
/// call it the same few times, and only before this returns.
///
/// # Errors
/// As for [`init`]. It is also `Setup` if `rank` is not below `size`, or `allgather` fails.
pub fn init_with_allgather(
    rank: usize,
    size: usize,
    options: Options,
    allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>>,
) -> Result<Job> {
    let bootstrap = Bootstrap::from_allgather(rank, size, allgather).map_err(Cause::from);
    bootstrap
        .and_then(|bootstrap| without_float_traps(|| join(bootstrap, Ok(options))))
        .map_err(|cause| cause.of("init", Some(rank)))
}

impl From<selvedge_job::Error> for Cause {
    fn from(error: selvedge_job::Error) -> Self {
        match error {
            selvedge_job::Error::Withdrawn { rank, .. } => Self::setup(error).blaming(rank as Rank),
            _ => Self::setup(error),
        }
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, Cause> {
    postcard::to_stdvec(value).map_err(Cause::setup)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Cause> {
    postcard::from_bytes(bytes).map_err(|_| Cause::setup("another rank speaks differently; run one build on all nodes"))
}

/// A rank whose engine is running, and can reach those a power of two away.
struct Started {
    options: Options,
    member: Member,
    settings: Settings,
    tuning: Option<Tuning>,
    settled: OwnPlacement,
    /// How many ranks it has met on its host.
    met: usize,
    card: Card,
    provider: Option<String>,
}

/// One rank's error ends the others' joining too: through the launcher until all have started, and then the fabric.
fn join(mut bootstrap: Bootstrap<'_>, options: Result<Options, OptionError>) -> Result<Job, Cause> {
    let (rank, size) = (bootstrap.rank(), bootstrap.size());
    let mut started = match options.map_err(Cause::setup).and_then(|options| start(&mut bootstrap, options)) {
        Ok(started) => started,
        Err(cause) => {
            bootstrap.withdraw(&cause.to_string());
            return Err(cause);
        }
    };
    let (world, hosts) = started.introduce(rank, size).map_err(|cause| {
        let culprit = started.member.worker().culprit().filter(|&culprit| culprit as usize != rank);
        started.member.abort(None, selvedge_job::Error::Withdrawn { rank, cause: cause.to_string() }.to_string());
        match culprit.filter(|_| started.met < size) {
            Some(culprit) => network::with_hosts(&mut bootstrap, cause, culprit),
            None => cause,
        }
    })?;
    let Started { options, member, settled, provider, .. } = started;
    Ok(Job::new(member, bootstrap.joined(), world, hosts, settled.placement, provider, options.summary))
}

fn start(bootstrap: &mut Bootstrap<'_>, options: Options) -> Result<Started, Cause> {
    let (rank, size) = (bootstrap.rank(), bootstrap.size());
    let mut settings = options.settings().map_err(Cause::setup)?;
    let tuning = options.read_tuning().map_err(Cause::setup)?;
    let checks = checks(&options);
    bootstrap.set_limits(checks.stall_report, checks.timeout);
    let terms = Terms::agree(bootstrap, &options, tuning.as_ref())?;
    prepare_environment(&terms.id, size as _);

    let inherited = CpuSet::of_process();
    let host = find_local_peers(bootstrap, &terms.id, &encode(&inherited)?)?;
    let sets = host.members.iter().map(|member| decode(&member.card)).collect::<Result<Vec<CpuSet>, _>>()?;
    let on_host = host.members.partition_point(|member| member.rank < rank);
    let mut settled = place_self(on_host, &sets, &options.policy).map_err(Cause::setup)?;
    let host_ranks: Vec<usize> = host.members.iter().map(|member| member.rank).collect();
    let processes: Vec<_> = host.members.iter().map(|member| (member.rank as Rank, member.pid)).collect();
    let node = pretend_nodes(bootstrap, &terms, host, on_host, options.nodes)?;

    let one_node = node.members.len() == size;
    settings.shm = match options.shm {
        Shm::Auto => !(one_node && options.provider.is_some()),
        chosen => chosen == Shm::On,
    };
    let needed = !(one_node && settings.shm);
    // A provider that was asked for must exist, even if nothing will travel on it.
    let wanted = needed || options.provider.is_some() || options.require_rdma;
    let opened =
        wanted.then(|| network::open(bootstrap, &options, &terms, &host_ranks, &settled.placement, &mut settings));
    let (endpoint, choice) = opened.transpose()?.filter(|_| needed).unzip();
    settings.network =
        if choice.as_ref().is_some_and(|choice| choice.rdma) { NetworkKind::Rdma } else { NetworkKind::Tcp };
    choice.iter().for_each(|choice| network::note_device(choice, &mut settled.placement));

    let card = Card {
        address: endpoint.as_ref().map(|endpoint| endpoint.address().to_vec()).unwrap_or_default(),
        location: settled.placement.location(node.members[0].rank as u32),
        host: (node.members[0].rank == rank).then(network::host_name),
        machine: std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
        inherited,
        notices: settled
            .notice
            .take()
            .into_iter()
            .chain(choice.as_ref().and_then(|choice| choice.warning.clone()))
            .chain(
                settled
                    .idle_rails
                    .take()
                    .filter(|_| settings.network == NetworkKind::Rdma && options.interface.is_none()),
            )
            .chain(crate::unknown_variables())
            .chain(options.ignored(|name| std::env::var(name).ok()))
            .collect(),
    };
    let members = node.members.iter().map(|member| (member.rank as Rank, member.pid)).collect();
    let config = Config {
        shm: settings.shm.then_some(selvedge_fabric::ShmConfig { members, memory: node.memory, way: options.shm_copy }),
        endpoint,
        eager_bytes: options.eager_limit,
        describe_signature,
        checks,
        ..Config::new(rank as Rank, size, terms.key as u64)
    };
    let member = Member::start(config, options.progress_thread)?;
    note_crowding(&member, &settled);
    processes.into_iter().for_each(|(peer, process)| member.worker().lock().note_process(peer, process));
    let reached = if needed { cards::look_up_partners(member.worker(), bootstrap) } else { Ok(()) };
    if let Err(cause) = reached.and_then(|()| Ok(bootstrap.fence()?)) {
        // It has sent nothing, and has no peer to take leave of.
        member.worker().lock().close();
        return Err(cause);
    }
    let provider = choice.map(|choice| choice.provider);
    Ok(Started { options, member, settings, tuning, settled, met: host_ranks.len(), card, provider })
}

impl Started {
    /// Learns of all other ranks, and gives their communicator and each node's host.
    fn introduce(&mut self, rank: usize, size: usize) -> Result<(Comm, Vec<String>), Cause> {
        let worker = self.member.worker().clone();
        let core = |context, layout, settings: &Settings| {
            Comm::new(CommCore::new(
                worker.clone(),
                context,
                rank,
                (0..size as Rank).collect(),
                layout,
                settings.clone(),
            ))
        };
        let cards = cards::gather(&core(cards::CONTEXT, Layout::of_nodes(0..size as u32), &self.settings), &self.card)?;
        let placement = &mut self.settled.placement;
        if let Some(again) = settle_across_hosts(rank, &cards, self.met, &self.options)? {
            note_crowding(&self.member, &again);
            // If this did not bind it, the rank is still where it was first placed.
            if again.placement.cpus == CpuSet::of_process() {
                // The endpoint is open on the first choice of device.
                let nic = placement.nic.take();
                *placement = again.placement;
                placement.nic = nic;
            }
        }
        tracing::debug!(rank, size, cpus = %placement.cpus, self.settings.shm, "joined the job");
        let layout = Layout::new(cards.iter().map(|card| card.location));
        self.settings.ranks_per_cpu = cards::ranks_per_cpu(&cards);
        let untuned = self.apply_tuning(&layout);
        if rank == 0 {
            let notices = cards::notices(&cards).chain(untuned);
            notices.for_each(|notice| drop(writeln!(std::io::stderr(), "selvedge: {notice}")));
        }
        worker.lock().forget_traffic();
        Ok((core(0, layout, &self.settings), cards.into_iter().filter_map(|card| card.host).collect()))
    }

    /// Gives a notice if there is a tuning file, but not for a job of this shape.
    fn apply_tuning(&mut self, layout: &Layout) -> Option<String> {
        let (tuning, file) = self.tuning.as_ref().zip(self.options.tuning.as_deref())?;
        let shape = Shape::new(layout, &self.settings, self.provider.as_deref());
        self.settings.tuning = tuning.rules_within(&shape);
        let Some(entry) = tuning.entry_for(&shape) else {
            return Some(format!(
                "{} has no entry for this job ({shape}), so the cost model chooses; run `selvedge tune` in such a job",
                file.display()
            ));
        };
        for (transport, limit) in
            [(Transport::Shm, entry.shm_eager_limit), (Transport::Network, entry.network_eager_limit)]
        {
            if let Some(bytes) = limit.filter(|_| self.options.eager_limit.is_none()) {
                self.member.worker().lock().set_eager_limit(transport, bytes);
            }
        }
        None
    }
}

fn checks(options: &Options) -> Checks {
    let usual = Checks::default();
    let limit = |chosen: Option<Duration>, usual| chosen.or(usual).filter(|time| !time.is_zero() && !options.unchecked);
    Checks {
        timeout: limit(options.timeout, usual.timeout),
        stall_report: limit(options.stall_report, usual.stall_report),
        silence: limit(options.silence_limit, usual.silence),
    }
}

/// This rank's part of `host`, if its ranks are to be treated as several nodes.
fn pretend_nodes(
    bootstrap: &mut Bootstrap<'_>,
    terms: &Terms,
    host: LocalPeers,
    on_host: usize,
    nodes: Option<usize>,
) -> Result<LocalPeers, Cause> {
    let Some(nodes) = nodes else { return Ok(host) };
    let node = on_host * nodes.min(host.members.len()) / host.members.len();
    Ok(find_local_peers(bootstrap, &format!("{}-{node}", terms.id), &[])?)
}

/// Places this rank again if its machine turns out to hold other containers of the job, whose ranks it could not meet.
fn settle_across_hosts(
    rank: usize,
    cards: &[Card],
    met: usize,
    options: &Options,
) -> Result<Option<OwnPlacement>, Cause> {
    let machine = &cards[rank].machine;
    let sharing = || cards.iter().enumerate().filter(|(_, card)| !machine.is_empty() && card.machine == *machine);
    let sets: Vec<CpuSet> = sharing().map(|(_, card)| card.inherited.clone()).collect();
    let position = sharing().take_while(|&(other, _)| other < rank).count();
    (sets.len() > met).then(|| place_self(position, &sets, &options.policy)).transpose().map_err(Cause::setup)
}

fn note_crowding(member: &Member, settled: &selvedge_topo::OwnPlacement) {
    let cpus = &settled.placement.cpus;
    let only = cpus.iter().next().filter(|_| cpus.len() == 1);
    member.worker().lock().set_oversubscribed(settled.oversubscribed, only);
}
