//! Joins a job of selvedge's own inside the host's `MPI_Init`, and finishes it inside `MPI_Finalize`.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use selvedge::{Bind, Comm, Job, Options, raw};

use crate::error::say;
use crate::host::{Handle, Host, libraries, out};
use crate::{communicator, summary};

/// Who runs the calls that either library could.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Selvedge,
    Host,
}

pub struct Runtime {
    pub host: &'static Host,
    pub everyone: Comm,
    pub mode: Mode,
    pub summary: bool,
    /// Under which a communicator keeps its state.
    pub key: i32,
}

/// With a duplicate of its world, on which no message is ever pending.
static HOST: OnceLock<(Host, Handle)> = OnceLock::new();
static RUNTIME: OnceLock<Runtime> = OnceLock::new();
static RUNNING: AtomicBool = AtomicBool::new(false);
static JOB: Mutex<Option<Job>> = Mutex::new(None);

/// `None` if calls are only passed on.
#[inline(always)]
pub fn get() -> Option<&'static Runtime> {
    RUNTIME.get().filter(|_| RUNNING.load(Ordering::Relaxed))
}

fn found() -> &'static (Host, Handle) {
    HOST.get().expect("no call is looked at before the host is found")
}

pub fn host() -> &'static Host {
    &found().0
}

pub fn private_comm() -> Handle {
    found().1
}

/// A peer may need this rank's host to move a message before it can come to the exchange that this rank waits in.
fn poll_host() {
    let (host, any_tag, mut status) = (host(), -1isize, [0u64; 8]);
    let any_source = host.either(-2isize, -1);
    host.mpi.Iprobe.call([any_source as usize, any_tag as usize, private_comm().0, out(&mut 0), out(&mut status)]);
}

fn choice<T: Copy>(variable: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let text = std::env::var_os(variable).unwrap_or_default().to_string_lossy().trim().to_lowercase();
    let found = choices.iter().find(|(name, _)| text.is_empty() || *name == text).map(|choice| choice.1);
    found.ok_or_else(|| {
        format!("{variable} is \"{text}\", which is none of {:?}", Vec::from_iter(choices.iter().map(|it| it.0)))
    })
}

/// One rank's pointer may be a GPU's while another's is not, so only the whole job can decline them together.
fn gpu() -> Option<String> {
    let is_runtime =
        |path: &String| ["/libcuda", "/libamdhip64", "/libze_loader"].iter().any(|name| path.contains(name));
    let device = ["/dev/nvidiactl", "/dev/kfd"].into_iter().find(|path| std::path::Path::new(path).exists());
    device.map(String::from).or_else(|| libraries().into_iter().find(is_runtime))
}

fn settings() -> Result<(Mode, Options), String> {
    let mode =
        choice("SELVEDGE_ACCELERATE", &[("auto", Mode::Auto), ("selvedge", Mode::Selvedge), ("host", Mode::Host)])?;
    if choice("SELVEDGE_ACCELERATE_MEMORY", &[("any", true), ("host", false)])?
        && let Some(sign) = gpu()
    {
        return Err(format!(
            "buffers may be in a GPU's memory ({sign} is there); set SELVEDGE_ACCELERATE_MEMORY=host if none is"
        ));
    }
    let options = Options::from_env().map_err(|error| error.to_string())?;
    // `FI_PROVIDER` is there for the host, and is no wish to do without shared memory. libfabric still applies it.
    Ok((mode, if std::env::var_os("SELVEDGE_PROVIDER").is_some() { options } else { options.provider("") }))
}

/// The value, if every rank has one. Otherwise the lowest rank that has none says why.
fn everywhere<T>(outcome: Result<T, String>, rank: usize) -> Option<T> {
    let mut lowest = [if outcome.is_ok() { i64::MIN } else { -(rank as i64) }];
    host().agree_on_largest(&mut lowest, private_comm());
    if let (Err(cause), true) = (&outcome, lowest[0] == -(rank as i64)) {
        say(format_args!("the program runs on its own MPI alone, since on rank {rank}: {cause}"));
    }
    outcome.ok().filter(|_| lowest[0] == i64::MIN)
}

fn join(host: &'static Host, comm: Handle) -> Option<(Job, Runtime)> {
    let (rank, size) = (host.ask(host.mpi.Comm_rank, comm), host.ask(host.mpi.Comm_size, comm));
    let (mode, options) = everywhere(settings(), rank)?;
    let mut agreed = [mode as i64, -(mode as i64), raw::wants_summary(&options).into()];
    host.agree_on_largest(&mut agreed, comm);
    everywhere(
        (agreed[0] == -agreed[1]).then_some(()).ok_or("SELVEDGE_ACCELERATE differs between ranks".into()),
        rank,
    )?;
    // The host has placed the ranks, and only a thread that is inside a call may poll it.
    let options = options.bind(Bind::None).progress_thread(false).summary(false);
    let joined = selvedge::init_with_allgather(rank, size, options, |mine, all| {
        let (sent, len, byte) = (mine.as_ptr().expose_provenance(), mine.len(), host.byte.0);
        match host.mpi.Allgather.call([sent, len, byte, out(all), len, byte, comm.0]) {
            0 => Ok(()),
            code => Err(format!("MPI_Allgather gave error {code}").into()),
        }
    });
    let job = everywhere(joined.map_err(|error| raw::cause(&error).into()), rank)?;
    let everyone = job.world().clone();
    raw::core(&everyone).poll_while_waiting(poll_host);
    Some((job, Runtime { host, everyone, mode, summary: agreed[2] != 0, key: communicator::new_key(host) }))
}

/// The host has been initialised. A profiler between the program and the host makes this happen twice.
pub fn start() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    if STARTED.swap(true, Ordering::Relaxed) {
        return;
    }
    match Host::find() {
        Ok(host) => {
            let comm = Handle(host.ask(host.mpi.Comm_dup, host.world));
            if let Some((job, runtime)) = join(&HOST.get_or_init(|| (host, comm)).0, comm) {
                *JOB.lock() = Some(job);
                RUNTIME.get_or_init(|| runtime);
                RUNNING.store(true, Ordering::Relaxed);
            }
        }
        Err(name) => {
            let ranks = ["PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"];
            if ranks.iter().find_map(std::env::var_os).is_none_or(|rank| rank == "0") {
                say(format_args!(
                    "the program runs on its own MPI alone ({name}), whose ABI is not MPICH's or Open MPI 4's"
                ));
            }
        }
    }
}

/// The host is about to be finalised. Calls from its attributes' callbacks then go to it.
pub fn stop() {
    let (Some(runtime), Some(job)) = (get(), JOB.lock().take()) else { return };
    RUNNING.store(false, Ordering::Relaxed);
    runtime.host.mpi.Barrier.call([private_comm().0]);
    if let Err(error) = job.finish() {
        say(error);
    }
    runtime.host.mpi.Comm_free.call([out(&mut private_comm())]);
    if runtime.summary && runtime.everyone.rank() == 0 {
        say(summary::table());
    }
}
