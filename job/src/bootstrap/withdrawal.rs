//! A fence that carries any rank's notice that it gives up joining, so that all fail there, with its cause.

use std::time::Duration;

use super::{Bootstrap, KeyOwner, Store, pmi1};
use crate::Error;

/// How long a rank that gives up waits for the others to come and hear why.
const WITHDRAWING: Duration = Duration::from_secs(10);

/// A larger job leaves failures to its launcher, since one process does work for every rank: Hydra's `mpiexec` answers
/// each look-up of an absent notice, and where ranks cannot share a key, rank 0 reads every rank's.
const MOST_NOTIFIED_RANKS: usize = 1024;

impl Bootstrap<'_> {
    /// Waits until every rank has called this. What any of them put before can then be read.
    ///
    /// In a job of up to 1,024 ranks, it fails on all if one has called [`withdraw`](Self::withdraw) instead.
    pub fn fence(&mut self) -> Result<(), Error> {
        let Some(fences) = self.fences.take() else { return self.store.fence(self.rank, self.limits) };
        if let Ok((rank, cause)) = postcard::from_bytes(&self.pass_notice(fences, &[])?) {
            self.all_have_heard = true;
            return Err(Error::Withdrawn { rank, cause });
        }
        self.fences = Some(fences + 1);
        Ok(())
    }

    /// Gives up joining, in place of the next fence, where the others learn the `cause`.
    pub fn withdraw(mut self, cause: &str) {
        if let Some(fences) = self.fences {
            // Ranks may overwrite each other's notices, which must therefore each be one fragment.
            let end = (0..=pmi1::FRAGMENT_BYTES - 16).rfind(|&end| cause.is_char_boundary(end)).unwrap_or(0);
            let notice = postcard::to_stdvec(&(self.rank, &cause[..end])).unwrap_or_default();
            self.set_limits(None, Some(self.limits.timeout.map_or(WITHDRAWING, |timeout| timeout.min(WITHDRAWING))));
            // This rank has its own error to give.
            self.all_have_heard = self.pass_notice(fences, &notice).is_ok();
        }
        if self.all_have_heard && self.has_launcher() {
            // MPICH's launcher kills every rank as soon as one closes its socket, before they have said why.
            std::mem::forget(self);
        }
    }

    /// Makes the fence with this number, and gives some rank's notice. Each is empty if there is none.
    fn pass_notice(&mut self, fence: usize, notice: &[u8]) -> Result<Vec<u8>, Error> {
        // With one key for all fences, a slow rank might see the next one's notice, and leave its author there alone.
        let key = format!("withdrawn-{fence}");
        match &self.store {
            Store::Launcher(_) if self.size > MOST_NOTIFIED_RANKS => {
                if notice.is_empty() { self.store.fence(self.rank, self.limits) } else { Ok(()) }.map(|()| Vec::new())
            }
            Store::Launcher(client) if !client.shares_keys() => self.relay_notice(&key, notice),
            _ => self.share_notice(&key, notice),
        }
    }

    fn share_notice(&mut self, key: &str, notice: &[u8]) -> Result<Vec<u8>, Error> {
        if !notice.is_empty() {
            // A launcher may refuse all but the first.
            let _ = self.store.put(KeyOwner::Anyone, key, notice);
        }
        let fenced = self.store.fence(self.rank, self.limits);
        // A launcher may refuse the fence because that rank has gone since, and still have its notice.
        let answers = !matches!(fenced, Err(Error::Timeout(_)));
        let found = answers.then(|| self.store.get(KeyOwner::Anyone, key).ok()?).flatten();
        found.map_or(fenced.map(|()| Vec::new()), Ok)
    }

    fn relay_notice(&mut self, key: &str, notice: &[u8]) -> Result<Vec<u8>, Error> {
        self.put(key, notice)?;
        self.store.fence(self.rank, self.limits)?;
        let relayed = format!("first-{key}");
        if self.rank == 0 {
            let first = (0..self.size).filter_map(|rank| self.get(rank, key).ok()).find(|notice| !notice.is_empty());
            self.put(&relayed, &first.unwrap_or_default())?;
        }
        self.store.fence(self.rank, self.limits)?;
        self.get(0, &relayed)
    }
}
