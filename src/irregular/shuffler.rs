//! The streaming shuffle: records gather in a batch for each rank, and full batches leave as synchronous sends.
//!
//! A batch's memory is free again only once its receiver has asked for it, which is the back-pressure. A rank that must
//! wait for memory receives meanwhile, so ranks that flood each other cannot deadlock. At the end, a rank whose batches
//! have all been matched enters a nonblocking barrier, and receives until that completes (Hoefler, Siebert and
//! Lumsdaine's NBX).

use std::fmt;

use bytemuck::Pod;

use crate::error::Cause;
use crate::{Comm, Max, Pending, Receive, Request, Result, Source, Tag, wait_any};

/// A batch; a notice that a record longer than a batch follows; and that record.
const BATCH: u32 = 0;
const NOTICE: u32 = 1;
const LONG: u32 = 2;

/// Shorter batches cost more than their bytes, and longer ones fall out of the cache.
const BATCH_BYTES: [usize; 2] = [4 << 10, 128 << 10];
/// The budget, in eighths: one to receive a batch, three for those being filled and sent, and two each to send and to
/// receive a long record.
const SENDING_EIGHTHS: usize = 3;
const RECORD_EIGHTHS: usize = 2;

/// A shuffle of any amount of data within a fixed budget of memory. Made by [`Comm::shuffler`].
///
/// Each rank [pushes](Self::push) its records and then [finishes](Self::finish). Both calls hand what has arrived to a
/// closure, as `on_batch(source, records)`. A batch is whole records, one after another, and each source's come in the
/// order pushed. A slow closure slows the ranks that send to it, and nothing piles up.
///
/// A rank receives only inside those two calls. So until it has finished, it must not otherwise wait for a rank that
/// may be pushing.
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let mut count = 0;
/// let mut on_batch = |_source: usize, pairs: &[u64]| count += pairs.len() / 2;
/// let mut shuffle = world.shuffler::<u64>(1 << 20)?;
/// for key in 0..1000 * world.size() {
///     shuffle.push(key % world.size(), &[key as u64, 1], &mut on_batch)?;
/// }
/// shuffle.finish(&mut on_batch)?;
/// assert_eq!(count, 1000 * world.size());
/// # Ok::<(), selvedge::Error>(())
/// ```
#[must_use = "records may not leave until it is finished"]
pub struct Shuffler<T: Pod + Send + Sync> {
    comm: Comm,
    /// In elements.
    batch_len: usize,
    longest_record: usize,
    /// The batch that is being filled for each rank. It has no capacity if there is none.
    open: Vec<Vec<T>>,
    /// The rank whose batch is next to leave early, when all the memory is in open ones.
    evicted: usize,
    free: Vec<Vec<T>>,
    /// How many more batches may be allocated.
    allowance: usize,
    sends: Vec<Request<Vec<T>>>,
    /// `None` after an error.
    receive: Option<Receive<Vec<T>>>,
}

impl Comm {
    /// Starts a streaming shuffle that allocates at most `budget_bytes` for records, and a word or three for each rank.
    ///
    /// It is a collective call. A record may be a quarter of the budget. Batches are full, and so efficient, from about
    /// 16 KiB of budget for each rank that is sent to.
    ///
    /// # Errors
    /// On all ranks, unless all give the same budget and `T`, and the budget holds 8 elements.
    pub fn shuffler<T: Pod + Send + Sync>(&self, budget_bytes: usize) -> Result<Shuffler<T>> {
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let (comm, mut terms) = (self.duplicate(), [budget_bytes, !budget_bytes, size_of::<T>(), !size_of::<T>()]);
        self.allreduce_in_place(&mut terms, Max)?;
        if terms[0] != !terms[1] || terms[2] != !terms[3] {
            let why = "the ranks give different budgets or types of element; make them the same";
            return Err(self.error("shuffler", Cause::invalid(why)));
        }
        let eighth = budget_bytes / 8 / size_of::<T>();
        if eighth == 0 {
            let why = format_args!("a budget of {budget_bytes} bytes does not hold 8 elements; raise it");
            return Err(self.error("shuffler", Cause::no_room(why, 8 * size_of::<T>())));
        }
        // One batch to fill and one in flight for each rank, if the budget allows.
        let ([least, most], wanted) = (BATCH_BYTES.map(|bytes| bytes.div_ceil(size_of::<T>())), 2 * self.size() + 2);
        let batch_len = (SENDING_EIGHTHS * eighth / wanted).clamp(least, most).min(eighth);
        Ok(Shuffler {
            receive: Some(comm.irecv(vec![T::zeroed(); batch_len], Source::Any, Tag::Any)?),
            open: vec![Vec::new(); comm.size()],
            evicted: 0,
            free: Vec::new(),
            allowance: (SENDING_EIGHTHS * eighth / batch_len).min(wanted),
            sends: Vec::new(),
            longest_record: RECORD_EIGHTHS * eighth,
            batch_len,
            comm,
        })
    }
}

impl<T: Pod + Send + Sync> Shuffler<T> {
    /// Queues `record` for rank `to`. If the budget is used up, it waits for a receiver, and receives meanwhile.
    ///
    /// # Errors
    /// A rank that does not exist, and a record that is too long ([`NoRoom`](crate::ErrorKind::NoRoom)), are refused,
    /// and the shuffle goes on. Any other error fails the job.
    #[inline]
    pub fn push(&mut self, to: usize, record: &[T], mut on_batch: impl FnMut(usize, &[T])) -> Result<()> {
        match self.open.get_mut(to) {
            Some(batch) if record.len() <= batch.capacity() - batch.len() => batch.extend_from_slice(record),
            _ => self.push_to_new_batch(to, record, &mut on_batch)?,
        }
        Ok(())
    }

    /// Sends what is left, and receives until every rank has done so. It is a collective call.
    pub fn finish(mut self, mut on_batch: impl FnMut(usize, &[T])) -> Result<()> {
        self.drain(&mut on_batch).map_err(|error| self.comm.fail_job(error))
    }

    #[inline(never)]
    fn push_to_new_batch(&mut self, to: usize, record: &[T], on_batch: OnBatch<T>) -> Result<()> {
        self.comm.member(to).map_err(|cause| self.comm.error("push", cause))?;
        if record.len() > self.longest_record {
            let needed = record.len().div_ceil(RECORD_EIGHTHS).saturating_mul(8 * size_of::<T>());
            let why = format_args!("a record of {} bytes needs a budget of {needed}", size_of_val(record));
            return Err(self.comm.error("push", Cause::no_room(why, needed)));
        }
        let pushed = self.send_open(to, on_batch).and_then(|()| match record.len() > self.batch_len {
            true => self.send_long(to, record, on_batch),
            false => {
                self.take_batch(on_batch).map(|batch| self.open[to] = batch).map(|()| self.open[to].extend(record))
            }
        });
        pushed.map_err(|error| self.comm.fail_job(error))
    }

    fn send_open(&mut self, to: usize, on_batch: OnBatch<T>) -> Result<()> {
        let batch = std::mem::take(&mut self.open[to]);
        if batch.is_empty() {
        } else if to == self.comm.rank() {
            on_batch(to, &batch);
            self.recycle(batch);
        } else {
            self.sends.push(self.comm.isend_synchronous(batch, to, BATCH)?);
        }
        Ok(())
    }

    fn send_long(&mut self, to: usize, record: &[T], on_batch: OnBatch<T>) -> Result<()> {
        if to == self.comm.rank() {
            on_batch(to, record);
            return Ok(());
        }
        let notice = self.comm.isend(Vec::<T>::new(), to, NOTICE)?;
        let send = self.comm.isend_synchronous(record.to_vec(), to, LONG)?;
        self.receive_until(&send, on_batch)?;
        Ok(send.wait().and(notice.wait()).map(drop)?)
    }

    /// An empty batch. What has come is taken first, so that no sender waits for this rank longer than a batch.
    fn take_batch(&mut self, on_batch: OnBatch<T>) -> Result<Vec<T>> {
        loop {
            // Bounded, so that a flood does not keep this rank from its own sending.
            for _ in 0..self.comm.size() {
                if !self.receive.as_ref().is_none_or(Receive::test) {
                    break;
                }
                self.deliver(on_batch)?;
            }
            if let Some(batch) = self.free.pop() {
                return Ok(batch);
            }
            let mut pending: Vec<&dyn Pending> = self.sends.iter().map(|send| send as _).collect();
            if let Some(at) = crate::test_any(&pending) {
                let batch = self.sends.remove(at).wait()?;
                self.recycle(batch);
            } else if self.allowance > 0 {
                self.allowance -= 1;
                return Ok(Vec::with_capacity(self.batch_len));
            } else if self.sends.is_empty() {
                let size = self.open.len();
                let filled = (1..=size).map(|step| (self.evicted + step) % size).find(|&to| !self.open[to].is_empty());
                // None is, if a closure panicked while it had the last.
                self.allowance += usize::from(filled.is_none());
                self.evicted = filled.unwrap_or(0);
                self.send_open(self.evicted, on_batch)?;
            } else {
                pending.push(&self.receive);
                wait_any(&pending);
            }
        }
    }

    fn recycle(&mut self, mut batch: Vec<T>) {
        batch.clear();
        self.free.push(batch);
    }

    fn receive_until(&mut self, request: &dyn Pending, on_batch: OnBatch<T>) -> Result<()> {
        while self.receive.is_none() || wait_any(&[request, &self.receive]) == Some(1) {
            self.deliver(on_batch)?;
        }
        Ok(())
    }

    /// Hands over the message that the standing receive has got, and posts the next.
    fn deliver(&mut self, on_batch: OnBatch<T>) -> Result<()> {
        let (buffer, status) = self.take_receive()?.wait()?;
        match status.tag {
            // No receive is posted now, so the record cannot go astray.
            NOTICE => on_batch(status.source, &self.comm.recv_vec(status.source, LONG)?.0),
            _ => on_batch(status.source, &buffer[..status.count::<T>()]),
        }
        self.receive = Some(self.comm.irecv(buffer, Source::Any, Tag::Any)?);
        Ok(())
    }

    fn take_receive(&mut self) -> Result<Receive<Vec<T>>> {
        let broken = || Cause::invalid("an error or a panic has interrupted this shuffle, and records are lost");
        self.receive.take().ok_or_else(|| self.comm.error("shuffler", broken()))
    }

    fn drain(&mut self, on_batch: OnBatch<T>) -> Result<()> {
        let (rank, size) = (self.comm.rank(), self.comm.size());
        (1..=size).try_for_each(|step| self.send_open((rank + step) % size, on_batch))?;
        while let Some(send) = self.sends.pop() {
            self.receive_until(&send, on_batch)?;
            send.wait()?;
        }
        let barrier = self.comm.ibarrier()?;
        self.receive_until(&barrier, on_batch)?;
        barrier.wait()?;
        // Every batch has been matched, but the last may still be on its way.
        if let (buffer, Some(status)) = self.take_receive()?.cancel()? {
            on_batch(status.source, &buffer[..status.count::<T>()]);
        }
        Ok(())
    }
}

type OnBatch<'a, T> = &'a mut dyn FnMut(usize, &[T]);

impl<T: Pod + Send + Sync> fmt::Debug for Shuffler<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffler").field("batch_len", &self.batch_len).finish_non_exhaustive()
    }
}
