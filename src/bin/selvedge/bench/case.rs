//! The things that can be timed, and the sizes that each takes.

use clap::ValueEnum;
use selvedge_coll::select::Collective;

/// Messages in flight in `stream`.
pub const WINDOW: usize = 64;
/// The most bytes in one buffer, and the most requests.
const MOST_BYTES: usize = 16 << 30;
const MOST_REQUESTS: usize = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Case {
    /// Half a round trip
    Pingpong,
    /// One message of a window of 64, which is acknowledged
    Stream,
    /// One call
    Alltoall,
    /// One start and wait
    #[value(alias = "alltoall-persistent")]
    AlltoallPersistent,
    /// One call, with blocks of 1/2, 1 or 3/2 of the size
    Alltoallv,
    /// One call, with blocks of 1/3, 2/3 or all of the size, which it states as their bound
    #[value(alias = "alltoallv-bounded")]
    AlltoallvBounded,
    /// One call in place, with blocks of 1/2, 1 or 3/2 of the size
    #[value(alias = "alltoallv-inplace", alias = "alltoallv_in_place", alias = "alltoallv-in-place")]
    AlltoallvInplace,
    /// One sum of f32
    #[value(alias = "reduce-scatter")]
    ReduceScatter,
    /// One sum of f32
    Allreduce,
    /// One sum of f32 onto rank 0
    Reduce,
    /// One inclusive sum of f32
    Scan,
    /// One call from rank 0
    #[value(alias = "bcast")]
    Broadcast,
    /// One call to rank 0
    Gather,
    /// One call from rank 0
    Scatter,
    /// One call
    Allgather,
    /// One call, with blocks of 1/2, 1 or 3/2 of the size
    Allgatherv,
    /// One call
    Barrier,
    /// One sparse exchange, with the size for each of the ranks 1 and 3 above
    Sparse,
    /// One exchange of a square of f64 in a periodic plane, corners included, whose side has the size
    Halo,
    /// One streaming shuffle of the size for each rank, in records of 100 bytes, within 4 MiB
    #[value(alias = "shuffle-stream")]
    ShuffleStream,
    /// One request of N one-byte receives and N shuffled sends, each tested in turn until done
    Reqs,
    /// The same, with the sends started first
    #[value(alias = "reqs-sends-first")]
    ReqsSendsFirst,
    /// What shows of a nonblocking alltoall while rank 0 computes for 0, 1 and 3 times its length
    Overlap,
    /// Launching, joining, a barrier and finishing
    Startup,
}

impl Case {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn collective(self) -> Option<Collective> {
        match self {
            Self::AlltoallPersistent | Self::Overlap => Some(Collective::Alltoall),
            Self::AlltoallvBounded => Some(Collective::Alltoallv),
            _ => self.name().parse().ok(),
        }
    }

    pub fn counts_requests(self) -> bool {
        matches!(self, Self::Reqs | Self::ReqsSendsFirst)
    }

    /// Each even rank works with the next.
    pub fn is_paired(self) -> bool {
        matches!(self, Self::Pingpong | Self::Stream) || self.counts_requests()
    }

    pub fn is_reduction(self) -> bool {
        matches!(self, Self::ReduceScatter | Self::Allreduce | Self::Reduce | Self::Scan)
    }

    pub fn usual_sizes(self) -> &'static [usize] {
        match self {
            Self::Barrier | Self::Startup => &[0],
            Self::Overlap | Self::ShuffleStream => &[16 << 20],
            Self::Halo => &[64, 1 << 10, 8 << 10],
            Self::Reqs | Self::ReqsSendsFirst => &[1000, 10_000, 100_000],
            _ => &[8, 4 << 10, 64 << 10, 1 << 20],
        }
    }

    /// How many of the reported figure one repetition holds.
    pub fn figures_per_step(self, size: usize) -> f64 {
        match self {
            Self::Pingpong => 2.0,
            Self::Stream => WINDOW as f64,
            Self::Reqs | Self::ReqsSendsFirst => 2.0 * size as f64,
            _ => 1.0,
        }
    }

    /// The bytes that rank `from` sends to rank `to`.
    pub fn block(self, size: usize, from: usize, to: usize) -> usize {
        match self {
            Self::Alltoallv => size * (1 + (2 * from + to + 1) % 3) / 2,
            Self::AlltoallvInplace => size * (1 + (from + to) % 3) / 2,
            Self::AlltoallvBounded => size * (1 + (2 * from + to + 1) % 3) / 3,
            Self::Allgatherv => size * (1 + from % 3) / 2,
            Self::Gather if to > 0 => 0,
            Self::Broadcast | Self::Scatter if from > 0 => 0,
            _ => size,
        }
    }

    /// About the length of its largest buffer.
    pub fn buffer_bytes(self, ranks: usize, size: usize) -> usize {
        size.saturating_mul(match self {
            Self::Stream => WINDOW,
            Self::Sparse => 2,
            Self::Halo => size / 8,
            Self::Pingpong | Self::Allreduce | Self::Reduce | Self::Scan | Self::Broadcast => 1,
            _ => ranks,
        })
    }

    /// Whether a rank sends every other the same bytes.
    pub fn repeats_its_block(self) -> bool {
        matches!(self, Self::Broadcast | Self::Allgather | Self::Allgatherv)
    }

    pub fn check(self, ranks: usize, size: usize) -> Result<(), String> {
        let name = self.name();
        if self.is_paired() && ranks % 2 == 1 {
            Err(format!("{name} needs an even number of ranks, not {ranks}; pass -n 2"))
        } else if self == Self::Overlap && ranks < 2 {
            Err("overlap needs two ranks or more; pass -n 2".into())
        } else if self == Self::Halo && size == 0 {
            Err("halo needs a side of one cell or more; choose a size from 8 up".into())
        } else if self.is_reduction() && !size.is_multiple_of(4) {
            Err(format!("{name} sums f32, so its sizes must be multiples of 4, which {size} is not"))
        } else if self.counts_requests() && !(1..=MOST_REQUESTS).contains(&size) {
            Err(format!("{name} takes 1 to {MOST_REQUESTS} requests, not {size}"))
        } else if self.buffer_bytes(ranks, size) > MOST_BYTES {
            Err(format!("{name} at size {size} needs buffers of over {} GiB; choose a smaller size", MOST_BYTES >> 30))
        } else {
            Ok(())
        }
    }
}
