//! The flags that every subcommand which starts or joins a job takes.

use selvedge::{OptionError, Options};
use selvedge_topo::Policy;

/// The flags behind [`Options`]. They stay text, so that one parser reads both them and the variables.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Job options (--some-name is also the variable SELVEDGE_SOME_NAME)")]
pub struct JobOptions {
    /// The libfabric provider, such as verbs, opx, psm2, tcp or sockets [default: FI_PROVIDER, or else the best]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The network interface or fabric device
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Treat the local ranks as K nodes, joined only by libfabric
    #[arg(long, value_name = "K")]
    nodes: Option<String>,
    /// Shared memory within a node; auto is on, unless a provider is named and the job has one node
    #[arg(long, value_name = "auto|on|off")]
    shm: Option<String>,
    /// Fail rather than fall back to tcp or sockets
    #[arg(long)]
    require_rdma: bool,
    #[command(flatten)]
    placement: PlacementOptions,
    /// Fail a call that has waited this long [default: none]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    timeout: Option<String>,
    /// The largest message that is sent before its receive is posted, such as 16K
    #[arg(long, value_name = "SIZE")]
    eager_limit: Option<String>,
    /// Advance nonblocking calls on a thread while the rank computes
    #[arg(long)]
    progress_thread: bool,
    /// Force a collective algorithm
    #[arg(long, value_name = "NAME")]
    pub algorithm: Option<String>,
    /// Take algorithms and eager limits from this file, which `selvedge tune` writes
    #[arg(long, value_name = "FILE")]
    tuning: Option<String>,
}

/// The job options that place ranks, which `selvedge topo` takes too.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PlacementOptions {
    /// What each rank may run on [default: core]
    #[arg(long, alias = "bind-to", value_name = "core|cache|numa|package|none")]
    bind: Option<String>,
    /// The order in which ranks are dealt over the machine [default: block]
    #[arg(long, alias = "map-by", value_name = "block|cyclic|numa|cache")]
    map: Option<String>,
    /// The hardware threads that each rank gets [default: an equal share]
    #[arg(long, value_name = "N")]
    cpus_per_rank: Option<String>,
}

impl PlacementOptions {
    /// The environment's policy, overridden by these flags.
    pub fn policy(self) -> Result<Policy, OptionError> {
        Ok(JobOptions { placement: self, ..JobOptions::default() }.options()?.policy())
    }
}

impl JobOptions {
    /// Leaves the algorithms and eager limits at their defaults, whatever the flags and variables say.
    pub fn untune(&mut self) {
        for flag in [&mut self.algorithm, &mut self.tuning, &mut self.eager_limit] {
            *flag = Some(String::new());
        }
    }

    /// The flags that were given, as the variables that stand for them.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let switch = |given: bool| given.then(|| "on".to_owned());
        let flags = [
            ("SELVEDGE_PROVIDER", self.provider.clone()),
            ("SELVEDGE_INTERFACE", self.interface.clone()),
            ("SELVEDGE_NODES", self.nodes.clone()),
            ("SELVEDGE_SHM", self.shm.clone()),
            ("SELVEDGE_REQUIRE_RDMA", switch(self.require_rdma)),
            ("SELVEDGE_BIND", self.placement.bind.clone()),
            ("SELVEDGE_MAP", self.placement.map.clone()),
            ("SELVEDGE_CPUS_PER_RANK", self.placement.cpus_per_rank.clone()),
            ("SELVEDGE_TIMEOUT", self.timeout.clone()),
            ("SELVEDGE_EAGER_LIMIT", self.eager_limit.clone()),
            ("SELVEDGE_PROGRESS_THREAD", switch(self.progress_thread)),
            ("SELVEDGE_ALGORITHM", self.algorithm.clone()),
            ("SELVEDGE_TUNING", self.tuning.clone()),
        ];
        flags.into_iter().filter_map(|(variable, text)| Some((variable, text?))).collect()
    }

    /// The environment's options, overridden by these flags.
    pub fn options(&self) -> Result<Options, OptionError> {
        Options::from_env_and_flags(&self.variables())
    }
}
