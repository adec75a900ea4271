//! What real programs do round their calls, and benchmarks usually leave out.

use selvedge::{Comm, Result};

/// Far from the tags of any case.
const UNRELATED_TAG: u32 = selvedge::MAX_TAG;

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Conditions {
    /// Shorten each block of alltoallv and alltoallv_inplace by up to 63 bytes, otherwise in each call
    #[arg(long)]
    pub vary: bool,
    /// Keep an unrelated receive posted
    #[arg(long)]
    pub pending: bool,
    /// Read the whole result after each call, and count that time
    #[arg(long)]
    pub read: bool,
}

impl Conditions {
    /// Runs `timed`, with a receive posted if one is to be.
    pub fn around<R>(self, comm: &Comm, timed: impl FnOnce() -> R) -> Result<R> {
        let _pending =
            self.pending.then(|| comm.irecv(vec![0u8], (comm.rank() + 1) % comm.size(), UNRELATED_TAG)).transpose()?;
        Ok(timed())
    }
}
