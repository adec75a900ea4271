//! The kinds of MPI library, and the fastest settings known for each on one machine.
//!
//! Ranks are bound to cores if they fit, and yield while they wait if not. Single-copy transfers are on, and eager
//! limits and tcp segments are above their defaults.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use crate::output_of;
use crate::peers::Contender;
use crate::samples::Lane;

pub enum Kind {
    OpenMpi { version: String, ucx: bool },
    Mpich { version: String, netmods: Vec<&'static str> },
    Intel { version: String },
}

impl Kind {
    /// The kind whose `launcher` says `about` for `--version`.
    pub fn of(about: &str, launcher: &Path) -> Option<Self> {
        let is_version = |word: &&str| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit());
        let version = about.split_whitespace().find(is_version)?.to_owned();
        if about.contains("Intel(R) MPI") {
            Some(Self::Intel { version })
        } else if about.contains("(Open MPI)") || about.contains("(OpenRTE)") {
            let components = output_of(&mut Command::new(launcher.with_file_name("ompi_info")));
            Some(Self::OpenMpi { version, ucx: components.is_ok_and(|text| text.contains("pml: ucx")) })
        } else if about.contains("HYDRA") {
            let device = about.split_once("--with-device=").and_then(|(_, rest)| rest.split_whitespace().next());
            let netmods = ["ofi", "ucx"].into_iter().filter(|netmod| device.unwrap_or_default().contains(netmod));
            Some(Self::Mpich { version, netmods: netmods.collect() })
        } else {
            None
        }
    }
}

pub fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(Into::into).collect()
}

impl Contender {
    fn launched(name: String, arguments: &[&str]) -> Self {
        Self { name, command: words(arguments), variables: Vec::new() }.with("FI_", "PROVIDER=tcp TCP_IFACE=lo")
    }

    /// Adds `NAME=VALUE` settings, each name after `family`, but for those that the user has set.
    fn with(mut self, family: &str, settings: &str) -> Self {
        let settings = settings.split(' ').filter_map(|setting| setting.split_once('='));
        let variables = settings.map(|(name, value)| (format!("{family}{name}"), value.into()));
        self.variables.extend(variables.filter(|(name, _)| env::var_os(name).is_none()));
        self
    }

    fn with_ucx(self, lane: Lane) -> Self {
        self.with("UCX_", "LOG_LEVEL=error").with(
            "UCX_",
            match lane {
                Lane::Shm => "TLS=self,sm",
                Lane::Tcp => "TLS=self,tcp NET_DEVICES=lo TCP_TX_SEG_SIZE=256k TCP_RX_SEG_SIZE=256k RNDV_THRESH=256k",
            },
        )
    }
}

/// The ways to run a library that lies under `prefix`. Each command holds only the launcher's options.
pub fn configurations(kind: &Kind, prefix: &Path, lane: Lane, ranks: usize) -> Vec<Contender> {
    let crowded = thread::available_parallelism().is_ok_and(|cpus| ranks > cpus.get());
    match kind {
        Kind::OpenMpi { version, ucx } => open_mpi(version, *ucx, lane, crowded),
        Kind::Mpich { version, netmods } if netmods.is_empty() => vec![mpich(version, None, lane, crowded)],
        Kind::Mpich { version, netmods } => {
            netmods.iter().map(|netmod| mpich(version, Some(netmod), lane, crowded)).collect()
        }
        Kind::Intel { version } => vec![intel(version, prefix, lane, crowded)],
    }
}

fn binding(crowded: bool) -> &'static str {
    if crowded { "none" } else { "core" }
}

fn open_mpi(version: &str, ucx: bool, lane: Lane, crowded: bool) -> Vec<Contender> {
    const MCA: &str = "OMPI_MCA_";
    let plain = |suffix| {
        let arguments = ["--allow-run-as-root", "--oversubscribe", "--bind-to", binding(crowded)];
        Contender::launched(format!("openmpi-{version}{suffix}"), &arguments)
            .with(MCA, &format!("mpi_yield_when_idle={}", u8::from(crowded)))
    };
    let old = version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 5);
    let local = if old { "vader" } else { "sm" };
    let ob1 = |suffix, copying| {
        let btl = if lane == Lane::Shm { local } else { "tcp" };
        plain(suffix)
            .with(MCA, &format!("pml=ob1 btl=self,{btl} btl_{local}_eager_limit=16384 {copying}"))
            .with(MCA, "btl_tcp_if_include=lo btl_tcp_eager_limit=131072 btl_tcp_rndv_eager_limit=131072")
    };
    let mut all = vec![ob1("", if old { "btl_vader_single_copy_mechanism=cma" } else { "smsc=cma" })];
    // Copying twice can beat the system call.
    all.extend((lane == Lane::Shm && !old).then(|| ob1("-copy", "smsc=^cma")));
    let over_ucx = || plain("-ucx").with(MCA, "pml=ucx btl=self pml_ucx_tls=any pml_ucx_devices=any").with_ucx(lane);
    all.extend(ucx.then(over_ucx));
    all
}

fn mpich(version: &str, netmod: Option<&str>, lane: Lane, crowded: bool) -> Contender {
    const CVAR: &str = "MPIR_CVAR_";
    let name = format!("mpich-{version}{}", netmod.map(|netmod| format!("-{netmod}")).unwrap_or_default());
    let arguments =
        ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-bind-to", binding(crowded)];
    let yielding = "POLLS_BEFORE_YIELD=1 CH4_PROGRESS_THROTTLE=1 CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=1";
    Contender::launched(name, &arguments)
        .with(CVAR, &netmod.map(|netmod| format!("CH4_NETMOD={netmod}")).unwrap_or_default())
        .with(CVAR, &format!("NOLOCAL={}", u8::from(lane == Lane::Tcp)))
        .with(CVAR, "CH4_CMA_ENABLE=1 CH4_IPC_MAP_REPEAT_ADDR=0 ENABLE_GPU=0")
        .with(CVAR, if crowded { yielding } else { "" })
        .with_ucx(lane)
}

fn intel(version: &str, prefix: &Path, lane: Lane, crowded: bool) -> Contender {
    let arguments = ["-bootstrap", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"];
    let mut intel = Contender::launched(format!("intel-{version}"), &arguments)
        // Without the second, its collectives use shared memory all the same.
        .with("I_MPI_", if lane == Lane::Shm { "FABRICS=shm" } else { "FABRICS=ofi COLL_INTRANODE=pt2pt" })
        .with("I_MPI_", if crowded { "PIN=0 THREAD_YIELD=2 SPIN_COUNT=1" } else { "PIN=1" });
    intel.variables.push(("I_MPI_ROOT".into(), prefix.into()));
    for (name, folder) in [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")] {
        let mut list = prefix.join(folder).into_os_string();
        list.extend(env::var_os(name).into_iter().flat_map(|rest| [":".into(), rest]));
        intel.variables.push((name.into(), list));
    }
    intel
}
