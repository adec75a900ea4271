//! What can go wrong in describing a machine or placing ranks on it.

use std::io;
use std::path::PathBuf;

/// Why a machine could not be described, or ranks could not be placed on it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("cannot discover this machine's topology: {0}")]
    Discovery(String),
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not a usable hwloc topology: {cause}; write one with `lstopo --of xml FILE.xml`", path.display())]
    NotATopology { path: PathBuf, cause: String },
    #[error("`{text}` is not a usable synthetic topology: {cause}; one looks like `package:2 numa:1 core:8 pu:2`")]
    NotSynthetic { text: String, cause: String },
    #[error("`{given}` is not a way to {verb} ranks; choose from {choices}")]
    UnknownChoice { verb: &'static str, given: String, choices: String },
    #[error("cannot place {ranks} ranks on one machine; give a number from 1 to {limit}")]
    RankCount { ranks: usize, limit: usize },
    #[error("--cpus-per-rank must be at least 1")]
    NoCpusPerRank,
    #[error(
        "{ranks} ranks with {cpus_per_rank} CPUs each do not fit the {available} CPUs available; \
         lower --cpus-per-rank, or leave it out to let ranks share"
    )]
    TooFewCpus { ranks: usize, cpus_per_rank: usize, available: usize },
    #[error("local rank {rank} is not among the machine's {ranks} ranks")]
    NoSuchRank { rank: usize, ranks: usize },
}
