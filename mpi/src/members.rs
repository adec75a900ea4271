//! MPI's groups: ordered sets of the job's ranks.

use std::sync::Arc;

use selvedge::raw::Rank;

use crate::constants::*;
use crate::error::{Result, error};
use crate::handles::{Handle, Kind, Table};

pub static GROUPS: Table<Members> = Table::new(Kind::Group);

pub struct Members {
    pub ranks: Arc<[Rank]>,
    /// Positions in `ranks`, in the order of what they hold.
    sorted: Vec<u32>,
}

impl Members {
    pub fn new(ranks: impl IntoIterator<Item = Rank>) -> Arc<Self> {
        let ranks: Arc<[Rank]> = ranks.into_iter().collect();
        let mut sorted: Vec<u32> = (0..ranks.len() as u32).collect();
        sorted.sort_unstable_by_key(|&position| ranks[position as usize]);
        Arc::new(Self { ranks, sorted })
    }

    pub fn of(handle: Handle) -> Result<Arc<Self>> {
        if handle == GROUP_EMPTY { Ok(Self::new([])) } else { GROUPS.get(handle) }
    }

    pub fn into_handle(self: Arc<Self>) -> Result<Handle> {
        if self.ranks.is_empty() { Ok(GROUP_EMPTY) } else { GROUPS.insert(self) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> {
        self.ranks.iter().copied()
    }

    /// The job's rank for `rank` here.
    #[inline]
    pub fn member(&self, rank: i32) -> Result<Rank> {
        let outside = || error!(ERR_RANK, "there is no rank {rank} among these {}, which count from 0", self.len());
        self.ranks.get(rank as usize).copied().ok_or_else(outside)
    }

    /// The rank here of one of the job's.
    #[inline]
    pub fn position(&self, member: Rank) -> Option<usize> {
        if self.ranks.get(member as usize) == Some(&member) {
            return Some(member as usize);
        }
        let found = self.sorted.binary_search_by_key(&member, |&position| self.ranks[position as usize]);
        found.ok().map(|at| self.sorted[at] as usize)
    }

    pub fn contains(&self, member: Rank) -> bool {
        self.position(member).is_some()
    }

    /// `MPI_IDENT`, `MPI_SIMILAR` or `MPI_UNEQUAL`.
    pub fn compare(&self, other: &Self) -> i32 {
        match self.len() == other.len() && self.iter().all(|member| other.contains(member)) {
            true if self.ranks == other.ranks => IDENT,
            true => SIMILAR,
            false => UNEQUAL,
        }
    }
}
