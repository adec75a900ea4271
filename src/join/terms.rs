//! What rank 0 lays down for the job, and every other rank checks itself against.

use selvedge_fabric::WIRE_VERSION;
use selvedge_job::{Bootstrap, JOB_ID_VARIABLE};
use serde::{Deserialize, Serialize};

use super::{decode, encode};
use crate::Options;
use crate::error::Cause;
use crate::tuning::Tuning;

#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    /// Each thing that all ranks must have alike, with its value. First, so that any release can read it.
    settings: Vec<(String, String)>,
    /// The job's name in sockets and files, which other users can see.
    pub id: String,
    /// The job's secret.
    pub key: u128,
}

fn settings(options: &Options, tuning: Option<&Tuning>) -> Vec<(String, String)> {
    let text = |value: Option<String>| value.unwrap_or_else(|| "unset".into());
    let settings = [
        ("the selvedge release", format!("{} (wire format {WIRE_VERSION})", env!("CARGO_PKG_VERSION"))),
        ("the provider", text(options.provider.clone())),
        ("the number of nodes", text(options.nodes.map(|nodes| nodes.to_string()))),
        ("shm", format!("{:?}", options.shm).to_lowercase()),
        ("require-rdma", options.require_rdma.to_string()),
        ("the summary", options.summary.to_string()),
        ("the eager limit", text(options.eager_limit.map(|bytes| bytes.to_string()))),
        ("the algorithm", text(options.algorithm.clone())),
        ("the tuning file", text(tuning.map(|tuning| format!("one with the digest {:016x}", tuning.digest())))),
    ];
    settings.map(|(name, value)| (name.to_owned(), value)).into()
}

fn random() -> Result<u128, Cause> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Cause::setup(format_args!("no random key for the job: {error}")))?;
    Ok(u128::from_ne_bytes(bytes))
}

impl Terms {
    /// Takes one fence.
    pub(super) fn agree(
        bootstrap: &mut Bootstrap<'_>,
        options: &Options,
        tuning: Option<&Tuning>,
    ) -> Result<Self, Cause> {
        let own = settings(options, tuning);
        if bootstrap.rank() == 0 {
            // `selvedge run` removes the files that bear its name for the job. A process may join several jobs.
            let named = std::env::var(JOB_ID_VARIABLE).ok().filter(|_| bootstrap.has_launcher());
            let id = named.map_or_else(|| random().map(|id| format!("{:016x}", id as u64)), Ok)?;
            bootstrap.put("terms", &encode(&Self { settings: own.clone(), id, key: random()? })?)?;
        }
        bootstrap.fence()?;
        let terms: Self = decode(&bootstrap.get(0, "terms")?)?;
        match own.iter().zip(&terms.settings).find(|(ours, theirs)| ours != theirs) {
            None => Ok(terms),
            Some(((name, ours), (_, theirs))) => Err(Cause::setup(format_args!(
                "{name} is {ours} here, but {theirs} on rank 0; make it the same on all ranks"
            ))),
        }
    }
}
