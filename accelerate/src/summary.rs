//! The table that `SELVEDGE_SUMMARY=on` ends a job with.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;

use crate::call::Kind;

/// Who ran a call, and why.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Forced,
    Faster,
    Tried,
    FloatsOnNode,
    ForcedHost,
    HostFaster,
    HostTried,
    FloatsAcrossNodes,
    Operation,
    Datatype,
    Intercommunicator,
    OneRank,
    OtherJob,
}

impl Verdict {
    #[inline(always)]
    pub fn is_taken(self) -> bool {
        self < Self::ForcedHost
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Forced | Self::ForcedHost => "SELVEDGE_ACCELERATE says so",
            Self::Faster => "selvedge was faster",
            Self::Tried | Self::HostTried => "to time it",
            Self::FloatsOnNode => "floating point, in shared memory",
            Self::HostFaster => "the host was as fast",
            Self::FloatsAcrossNodes => "floating point, over a network",
            Self::Operation => "a user operation, minloc or maxloc",
            Self::Datatype => "selvedge does not reduce the datatype",
            Self::Intercommunicator => "an inter-communicator",
            Self::OneRank => "a communicator of one rank",
            Self::OtherJob => "ranks of another job",
        }
    }
}

/// How many calls there were, and the nanoseconds that they saved.
static ROWS: Mutex<BTreeMap<(Kind, Verdict), (u64, f64)>> = Mutex::new(BTreeMap::new());

#[cold]
pub fn count(kind: Kind, verdict: Verdict, calls: u64, saved: f64) {
    let mut rows = ROWS.lock();
    let row = rows.entry((kind, verdict)).or_default();
    *row = (row.0 + calls, row.1 + saved);
}

pub fn table() -> String {
    let rows = ROWS.lock();
    let calls = |taken| rows.iter().filter(|(key, _)| key.1.is_taken() == taken).map(|(_, row)| row.0).sum::<u64>();
    let saved = rows.values().fold(0.0, |all, row| all + row.1) / 1e6;
    let mut text = format!("on rank 0, {} calls taken, {} declined, {saved:.3} ms saved", calls(true), calls(false));
    let _ = write!(text, "\n{:<26}{:>10}{:>10}{:>12}  why", "call", "taken", "declined", "ms saved");
    for (&(kind, verdict), &(calls, saved)) in rows.iter() {
        let (taken, declined) = if verdict.is_taken() { (calls, 0) } else { (0, calls) };
        let timed = matches!(verdict, Verdict::Faster | Verdict::Tried);
        let saved = if timed { format!("{:.3}", saved / 1e6) } else { "-".into() };
        let _ = write!(text, "\n{:<26}{taken:>10}{declined:>10}{saved:>12}  {}", kind.name(), verdict.reason());
    }
    text
}
