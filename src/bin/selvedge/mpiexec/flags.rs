//! What the flags and variables of MPICH's, Intel's and Open MPI's launchers mean on one machine.

/// What to do with a flag. Each is taken with one dash or two, in any case but for `-N`, `-H` and `-V`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Ranks,
    RanksPerNode,
    OnePerNode,
    RanksPerPackage,
    Hosts,
    HostFile,
    AppFile,
    Directory,
    SearchPath,
    /// `NAME VALUE`, for one program.
    AppVariable,
    /// `NAME VALUE`, for all.
    JobVariable,
    /// `NAME=VALUE`, or a name to pass on.
    Export,
    Bind,
    Map,
    Stdin,
    Output,
    TimeLimit,
    NoOversubscription,
    Version,
    /// It is this flag of `selvedge run`.
    Same(&'static str),
    /// It changes nothing here, and takes this many values.
    Harmless(usize),
    /// It is refused, with this advice.
    Refused(&'static str),
}

use Meaning::*;

const FLAGS: &[(&str, Meaning)] = &[
    ("n np c ranks", Ranks),
    ("N ppn npernode perhost grr", RanksPerNode),
    ("pernode", OnePerNode),
    ("npersocket", RanksPerPackage),
    ("H host hosts", Hosts),
    ("f hostfile machinefile machine default-hostfile", HostFile),
    ("configfile app", AppFile),
    ("wdir wd gwdir", Directory),
    ("path", SearchPath),
    ("env", AppVariable),
    ("genv", JobVariable),
    ("x", Export),
    ("bind-to binding bind", Bind),
    ("map-by map", Map),
    ("stdin", Stdin),
    ("output", Output),
    ("timeout", TimeLimit),
    ("nooversubscribe", NoOversubscription),
    ("V version info", Version),
    ("h help", Same("help")),
    ("l prepend-rank tag-output", Same("label")),
    ("display-map display-devel-map print-rank-map", Same("report-bindings")),
    ("disable-auto-cleanup", Same("keep-going")),
    ("iface", Same("interface")),
    ("cpus-per-proc", Same("cpus-per-rank")),
    (
        "oversubscribe allow-run-as-root use-hwthread-cpus q quiet v verbose genvall envall noprefix enable-x disable-x \
         disable-hostname-propagation bynode byslot bycore rr display-allocation",
        Harmless(0),
    ),
    (
        "genvlist envlist launcher launcher-exec bootstrap bootstrap-exec rmk demux topolib prefix localhost rank-by \
         order-nodes tmpdir tune arch display",
        Harmless(1),
    ),
    ("mca gmca omca pmixmca prtemca", Harmless(2)),
    ("genvnone envnone", Refused("start the program through `env -i`, keeping PMI_FD, PMI_RANK and PMI_SIZE")),
    ("cpu-set cpu-list rankfile rf slot-list", Refused("start the launcher under `taskset`, and use --map and --bind")),
    ("membind", Refused("start the program through `numactl`")),
    (
        "outfile-pattern errfile-pattern output-filename output-directory prepend-pattern merge-stderr-to-stdout",
        Refused("use --label, or redirect in a script that reads $PMI_RANK"),
    ),
    ("pmi-port", Refused("ranks reach the launcher through PMI_FD")),
];

/// The variables of those launchers, each with the flag that it stands for. A flag overrides its variable.
pub const VARIABLES: &[(&str, &str)] = &[
    ("MPIEXEC_TIMEOUT", "timeout"),
    ("I_MPI_JOB_TIMEOUT", "timeout"),
    ("HYDRA_HOST_FILE", "hostfile"),
    ("I_MPI_HYDRA_HOST_FILE", "hostfile"),
    ("OMPI_MCA_orte_default_hostfile", "hostfile"),
    ("PRTE_MCA_prte_default_hostfile", "hostfile"),
    ("HYDRA_BINDING", "bind-to"),
    ("OMPI_MCA_hwloc_base_binding_policy", "bind-to"),
    ("PRTE_MCA_hwloc_default_binding_policy", "bind-to"),
    ("HYDRA_IFACE", "iface"),
    ("MPIEXEC_PREFIX_DEFAULT", "l"),
];

/// The meaning of the flag with this name, if it has one.
pub fn meaning(name: &str) -> Option<Meaning> {
    let find = |name: &str| FLAGS.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    find(name).or_else(|| find(&name.to_lowercase()).filter(|_| name.len() > 1)).map(|&(_, meaning)| meaning)
}
