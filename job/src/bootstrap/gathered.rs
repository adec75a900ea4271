//! A store and a fence made from the caller's own allgather.

use std::collections::HashMap;

use super::KeyOwner;
use crate::{AllgatherError, Error};

pub(super) type AllgatherFn<'a> = Box<dyn FnMut(&[u8], &mut [u8]) -> Result<(), AllgatherError> + 'a>;

type KeyValues = Vec<(String, Vec<u8>)>;

pub(super) struct Gathered<'a> {
    rank: usize,
    size: usize,
    allgather: AllgatherFn<'a>,
    unpublished: KeyValues,
    published: HashMap<(usize, String), Vec<u8>>,
}

impl<'a> Gathered<'a> {
    pub fn new(rank: usize, size: usize, allgather: AllgatherFn<'a>) -> Self {
        Self { rank, size, allgather, unpublished: Vec::new(), published: HashMap::new() }
    }

    pub fn put(&mut self, key: &str, value: &[u8]) {
        self.unpublished.push((key.to_owned(), value.to_vec()));
    }

    pub fn get(&self, owner: KeyOwner, key: &str) -> Option<Vec<u8>> {
        let of = |rank| self.published.get(&(rank, key.to_owned())).cloned();
        match owner {
            KeyOwner::Rank(rank) => of(rank),
            KeyOwner::Anyone => (0..self.size).find_map(of),
        }
    }

    /// Gathers the lengths of the ranks' new entries, then the entries, padded to the longest.
    pub fn fence(&mut self) -> Result<(), Error> {
        let mut mine = postcard::to_stdvec(&std::mem::take(&mut self.unpublished)).map_err(garbled)?;
        let headers = self.gather([self.rank as u64, mine.len() as u64].map(u64::to_le_bytes).as_flattened())?;
        let mut longest = 1;
        for (rank, header) in headers.as_chunks::<8>().0.chunks(2).enumerate() {
            let sender = u64::from_le_bytes(header[0]);
            if sender != rank as u64 {
                return Err(garbled(format!("block {rank} came from rank {sender}; blocks must be in rank order")));
            }
            longest = longest.max(u64::from_le_bytes(header[1]) as usize);
        }
        mine.resize(longest, 0);
        for (rank, block) in self.gather(&mine)?.chunks(longest).enumerate() {
            let entries: KeyValues = postcard::from_bytes(block).map_err(garbled)?;
            self.published.extend(entries.into_iter().map(|(key, value)| ((rank, key), value)));
        }
        Ok(())
    }

    fn gather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let len_bytes = mine.len().saturating_mul(self.size);
        let mut all = Vec::new();
        all.try_reserve_exact(len_bytes).map_err(garbled)?;
        all.resize(len_bytes, 0);
        (self.allgather)(mine, &mut all).map_err(Error::Allgather)?;
        if all.chunks(mine.len()).nth(self.rank) != Some(mine) {
            return Err(garbled(format!(
                "block {0} is not what rank {0} gave; blocks must be in rank order",
                self.rank
            )));
        }
        Ok(all)
    }
}

fn garbled(cause: impl ToString) -> Error {
    Error::Allgather(cause.to_string().into())
}
