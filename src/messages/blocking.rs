//! The sends, receives and probes that return when they are done.

use bytemuck::Pod;
use selvedge_fabric::Error::Closed;
use selvedge_fabric::MatchKey;

use super::{Source, Status, Tag};
use crate::error::Cause;
use crate::memory::bytes;
use crate::{Comm, ErrorKind, Result};

impl Comm {
    #[inline(always)]
    fn named<R>(&self, call: &'static str, body: impl FnOnce() -> Result<R, Cause>) -> Result<R> {
        body().map_err(|cause| self.error(call, cause))
    }

    #[inline(always)]
    fn send_and_wait<T: Pod>(&self, data: &[T], key: MatchKey, synchronous: bool) -> Result<(), Cause> {
        // SAFETY: `data` is borrowed until it returns.
        Ok(unsafe { self.raw().send(key, bytes(data), synchronous) }?)
    }

    /// Sends `data` to rank `to`, and returns when it may be changed again.
    ///
    /// A small message is usually on its way at once, but any send may have to wait for its receive. So two ranks
    /// that send to each other need [`sendrecv`](Self::sendrecv) or a nonblocking call.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// if world.rank() == 0 {
    ///     for to in 1..world.size() {
    ///         world.send(&[1.5, 2.5], to, 7)?;
    ///     }
    /// } else {
    ///     let mut data = [0.0; 2];
    ///     world.recv(&mut data, 0, 7)?;
    ///     assert_eq!(data, [1.5, 2.5]);
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Send")]
    #[inline(always)]
    pub fn send<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.named("send", || self.send_and_wait(data, self.key(to, tag)?, false))
    }

    /// Sends `data`, and returns only once a receive has matched it.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let receive = world.irecv(vec![0], previous, 7)?;
    /// world.send_synchronous(&[world.rank()], next, 7)?;
    /// assert_eq!(receive.wait()?.0, [previous]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Ssend")]
    pub fn send_synchronous<T: Pod>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.named("send_synchronous", || self.send_and_wait(data, self.key(to, tag)?, true))
    }

    /// Receives a message into the front of `into`. A longer one is an error, and the next message is unharmed.
    ///
    /// ```
    /// use selvedge::{Source, Tag};
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let sending = world.isend(vec![1u32, 2], next, 7)?;
    /// let mut data = [0u32; 4];
    /// let status = world.recv(&mut data, Source::Any, Tag::Any)?;
    /// assert_eq!((status.source, status.tag, status.count::<u32>()), (previous, 7, 2));
    /// assert_eq!(data, [1, 2, 0, 0]);
    /// sending.wait()?;
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Truncated` if the message is longer than `into`, or is not a whole number of elements. `into` then holds what
    /// fits. Also [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Recv")]
    #[inline(always)]
    pub fn recv<T: Pod>(&self, into: &mut [T], from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        self.named("recv", || {
            let key = self.key(from, tag)?;
            // SAFETY: `into` is borrowed until it returns.
            self.status(unsafe { self.raw().recv(key, bytes(&raw mut *into)) }?, size_of::<T>())
        })
    }

    /// Sends and receives at once, so that neither waits for the other.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let mut got = [0];
    /// world.sendrecv((&[world.rank()], next, 7), (&mut got, previous, 7))?;
    /// assert_eq!(got, [previous]);
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`recv`](Self::recv). If both halves fail, the error is that of the send.
    #[doc(alias = "MPI_Sendrecv")]
    pub fn sendrecv<S: Pod, R: Pod>(
        &self,
        (data, to, send_tag): (&[S], usize, u32),
        (into, from, recv_tag): (&mut [R], impl Into<Source>, impl Into<Tag>),
    ) -> Result<Status> {
        self.named("sendrecv", || {
            let (to, from) = (self.key(to, send_tag)?, self.key(from, recv_tag)?);
            // SAFETY: both are borrowed until it returns.
            let received = unsafe { self.raw().sendrecv((to, bytes(data)), (from, bytes(&raw mut *into))) };
            self.status(received?, size_of::<R>())
        })
    }

    /// Waits for a message, and tells of it without receiving it.
    ///
    /// Another thread may receive it first: [`recv_vec`](Self::recv_vec) leaves no such gap.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let sending = world.isend(vec![7u32; world.rank() + 1], next, 0)?;
    /// let status = world.probe(selvedge::Source::Any, 0)?;
    /// let mut data = vec![0u32; status.count::<u32>()];
    /// world.recv(&mut data, status.source, status.tag)?;
    /// assert_eq!(data, vec![7; previous + 1]);
    /// sending.wait()?;
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Probe")]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        self.named("probe", || self.status(self.raw().probe(self.key(from, tag)?, true)?.ok_or(Closed)?, 1))
    }

    /// Tells of a message if one has come, without waiting or receiving it.
    ///
    /// See the example of [`probe`](Self::probe).
    ///
    /// # Errors
    /// `PeerFinished` if no message has come and the rank `from` has finished. Also
    /// [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Iprobe")]
    pub fn try_probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        self.named("try_probe", || {
            self.raw().probe(self.key(from, tag)?, false)?.map(|found| self.status(found, 1)).transpose()
        })
    }

    /// Receives a message of any length into a new vector.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let sending = world.isend(vec![7u32; world.rank() + 1], next, 0)?;
    /// let (data, _status) = world.recv_vec::<u32>(previous, 0)?;
    /// assert_eq!(data, vec![7; previous + 1]);
    /// sending.wait()?;
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Resource` if memory cannot hold the message, and `Truncated` if it is not a whole number of elements. Either
    /// way it is lost. `InvalidArgument` if `T` has no size. Also [those of any message](Comm#errors-of-messages).
    #[doc(alias("MPI_Mprobe", "MPI_Mrecv"))]
    pub fn recv_vec<T: Pod>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<(Vec<T>, Status)> {
        self.named("recv_vec", || {
            if size_of::<T>() == 0 {
                return Err(Cause::invalid("the elements have no size; receive a type that has one"));
            }
            let claimed = self.raw().claim(self.key(from, tag)?, true)?.ok_or(Closed)?;
            let len_bytes = claimed.status().len;
            let allocated = bytemuck::allocation::try_zeroed_vec::<T>(len_bytes.div_ceil(size_of::<T>()));
            let (fits, mut elements) = (allocated.is_ok(), allocated.unwrap_or_default());
            // SAFETY: `elements` lives, untouched, until it returns.
            let outcome = unsafe { self.raw().recv_claimed(claimed, bytes(&raw mut *elements)) };
            if !fits {
                return Err(Cause::new(
                    ErrorKind::Resource,
                    format_args!("no memory for a message of {len_bytes} bytes"),
                ));
            }
            Ok((elements, self.status(outcome?, size_of::<T>())?))
        })
    }
}
