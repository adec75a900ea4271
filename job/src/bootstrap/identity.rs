//! What a launcher's environment variables say about this process.

use crate::{ALONE_VARIABLE, Error, JOB_ID_VARIABLE, parse_switch};

/// How a rank reaches its launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// There is no launcher: the process is a job of one rank.
    Alone,
    /// PMI-1, over the descriptor in `PMI_FD`.
    Pmi1,
    /// PMIx, through `libpmix`.
    Pmix,
}

/// What is known of a rank before it connects to its launcher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// How the launcher will be reached.
    pub protocol: Protocol,
    /// This process's rank.
    pub rank: usize,
    /// The number of ranks. Some PMIx launchers tell it only after connecting.
    pub size: Option<usize>,
    /// The launcher's name for the job, the same on every rank. It is not secret.
    pub job: Option<String>,
}

/// Variables that show a process to be one of several, each with the remedy if no protocol is on offer.
const SIZE_VARIABLES: [(&str, &str); 4] = [
    ("PMI_SIZE", "start it with a launcher that sets PMI_FD (mpiexec without -pmi-port) or offers PMIx"),
    ("OMPI_COMM_WORLD_SIZE", "use the mpirun of Open MPI 4 or later, which offers PMIx"),
    (
        "WORLD_SIZE",
        "under torchrun and its like, join with `selvedge::init_with_allgather`, passing the framework's own allgather",
    ),
    ("SLURM_STEP_NUM_TASKS", "add --mpi=pmi2 or --mpi=pmix to srun"),
];

impl Identity {
    /// Reads the environment, and nothing else: no library is loaded and no thread started.
    ///
    /// Fails if the process is one of several whose launcher offers neither PMI-1 nor PMIx.
    pub fn peek() -> Result<Self, Error> {
        Self::read(&|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
    }

    fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let optional = |name| variable(name).and_then(|value| value.trim().parse::<usize>().ok());
        let required = |name| {
            let found = variable(name).map_or("unset".into(), |value| format!("{value:?}"));
            optional(name).ok_or_else(|| Error::Invalid(format!("the launcher's {name} is {found}, not a number")))
        };
        let alone = Self { protocol: Protocol::Alone, rank: 0, size: Some(1), job: None };
        let told = variable(ALONE_VARIABLE).unwrap_or("off".into());
        let wrong = || Error::Invalid(format!("{ALONE_VARIABLE}: expected on or off, not `{told}`"));
        let identity = if parse_switch(&told).ok_or_else(wrong)? {
            alone
        } else if variable("PMI_FD").is_some() {
            let job = variable(JOB_ID_VARIABLE).or_else(|| variable("PMI_JOBID"));
            Self { protocol: Protocol::Pmi1, rank: required("PMI_RANK")?, size: Some(required("PMI_SIZE")?), job }
        } else if let Some(namespace) = variable("PMIX_NAMESPACE") {
            // Under mpirun in an allocation, Slurm's count is that of mpirun's daemons.
            let slurm = optional("SLURM_STEP_NUM_TASKS").filter(|_| namespace.starts_with("slurm."));
            let size = optional("OMPI_COMM_WORLD_SIZE").or(slurm);
            Self { protocol: Protocol::Pmix, rank: required("PMIX_RANK")?, size, job: Some(namespace) }
        } else {
            for (variable, remedy) in SIZE_VARIABLES {
                if let Some(size @ 2..) = optional(variable) {
                    return Err(Error::NoProtocol { variable, size, remedy });
                }
            }
            alone
        };
        identity.size.map_or(Ok(()), |size| check_rank(identity.rank, size))?;
        Ok(identity)
    }
}

pub(super) fn check_rank(rank: usize, size: usize) -> Result<(), Error> {
    if rank < size { Ok(()) } else { Err(Error::Invalid(format!("there is no rank {rank} in a job of size {size}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(environment: &str) -> Result<Identity, Error> {
        let pairs: Vec<_> = environment.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
        Identity::read(&|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    }

    #[test]
    fn each_launcher_is_recognised() {
        for (environment, protocol, rank, size) in [
            ("", Protocol::Alone, 0, Some(1)),
            ("SELVEDGE_ALONE=On WORLD_SIZE=8 SLURM_STEP_NUM_TASKS=2 PMI_FD=5", Protocol::Alone, 0, Some(1)),
            // A batch script is one process, however many tasks were allotted.
            ("SLURM_NTASKS=64 SLURM_PROCID=0", Protocol::Alone, 0, Some(1)),
            ("SLURM_STEP_NUM_TASKS=1 WORLD_SIZE=1", Protocol::Alone, 0, Some(1)),
            ("PMI_FD=5 PMI_RANK=2 PMI_SIZE=3 SLURM_STEP_NUM_TASKS=9", Protocol::Pmi1, 2, Some(3)),
            ("PMI_FD=5 PMI_RANK=2 PMI_SIZE=3 PMIX_NAMESPACE=outer PMIX_RANK=0", Protocol::Pmi1, 2, Some(3)),
            ("PMIX_NAMESPACE=slurm.pmix.1.0 PMIX_RANK=1 SLURM_STEP_NUM_TASKS=4", Protocol::Pmix, 1, Some(4)),
            ("PMIX_NAMESPACE=7 PMIX_RANK=5 OMPI_COMM_WORLD_SIZE=8 SLURM_STEP_NUM_TASKS=2", Protocol::Pmix, 5, Some(8)),
            ("PMIX_NAMESPACE=prterun@1 PMIX_RANK=5 SLURM_STEP_NUM_TASKS=2", Protocol::Pmix, 5, None),
        ] {
            let identity = read(environment).unwrap();
            assert_eq!((identity.protocol, identity.rank, identity.size), (protocol, rank, size), "{environment}");
        }
    }

    #[test]
    fn one_of_several_never_runs_alone() {
        for (environment, advice) in [
            ("SLURM_STEP_NUM_TASKS=2", "--mpi=pmi2"),
            ("WORLD_SIZE=8 RANK=0 SLURM_STEP_NUM_TASKS=2", "allgather"),
            ("PMI_PORT=host:1 PMI_SIZE=2", "PMI_FD"),
            ("OMPI_COMM_WORLD_SIZE=2", "PMIx"),
            ("PMI_FD=5 PMI_SIZE=2", "PMI_RANK is unset"),
            ("PMI_FD=5 PMI_RANK=2 PMI_SIZE=2", "no rank 2"),
        ] {
            let message = read(environment).unwrap_err().to_string();
            assert!(message.contains(advice), "{environment}: {message}");
        }
    }
}
