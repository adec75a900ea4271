//! A send or receive that is set up once and started many times.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use selvedge_fabric::{MatchKey, RequestId, Standing, Worker};

use super::nonblocking::Action;
use super::{Source, Status, Tag};
use crate::error::Cause;
use crate::memory::sealed::Token;
use crate::waiting::sealed::Tracked;
use crate::{Comm, Failed, Memory, MemoryMut, Request, Result};

/// A send or receive of the elements `T` in the memory `B`, which it keeps. Nothing allocates from a start to the
/// end of its wait, and it can be started again after an error that was not fatal.
#[doc(alias = "MPI_Request")]
pub struct Persistent<T: Pod, B: Memory<T>> {
    comm: Comm,
    action: Action,
    key: MatchKey,
    /// One of these two has the memory.
    idle: Option<B>,
    started: Option<Request<B>>,
    _room: Standing,
    elements: PhantomData<fn() -> T>,
}

impl Comm {
    fn persistent<T: Pod, B: Memory<T>>(
        &self,
        action: Action,
        key: Result<MatchKey, Cause>,
        memory: B,
    ) -> Result<Persistent<T, B>, Failed<B>> {
        let key = match key {
            Ok(key) => key,
            Err(cause) => return Err(Failed { error: self.error(name(action), cause), buffers: memory }),
        };
        self.worker().lock().prepare_recv(key);
        let room = self.worker().stand_by(1);
        Ok(Persistent {
            comm: self.clone(),
            action,
            key,
            idle: Some(memory),
            started: None,
            _room: room,
            elements: PhantomData,
        })
    }

    /// Sets up a send of `data` to rank `to`.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let (next, previous) = ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size());
    /// let mut send = world.persistent_send(vec![0], next, 7)?;
    /// let mut recv = world.persistent_recv(vec![0], previous, 7)?;
    /// for step in 1..=3 {
    ///     send.memory_mut().expect("it is not started")[0] = step;
    ///     selvedge::start_all([&mut recv, &mut send])?;
    ///     send.wait()?;
    ///     recv.wait()?;
    ///     assert_eq!(recv.memory(), Some(&vec![step]));
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such rank, or the tag is over [`MAX_TAG`](crate::MAX_TAG).
    #[doc(alias = "MPI_Send_init")]
    pub fn persistent_send<T: Pod, B: Memory<T>>(
        &self,
        data: B,
        to: usize,
        tag: u32,
    ) -> Result<Persistent<T, B>, Failed<B>> {
        self.persistent(Action::Send, self.key(to, tag), data)
    }

    /// Sets up a receive into the front of `into`.
    ///
    /// See the example of [`persistent_send`](Self::persistent_send).
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such rank, or the tag is over [`MAX_TAG`](crate::MAX_TAG).
    #[doc(alias = "MPI_Recv_init")]
    pub fn persistent_recv<T: Pod, B: MemoryMut<T>>(
        &self,
        into: B,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Persistent<T, B>, Failed<B>> {
        self.persistent(Action::Receive, self.key(from, tag), into)
    }
}

fn name(action: Action) -> &'static str {
    if action == Action::Receive { "persistent_recv" } else { "persistent_send" }
}

impl<T: Pod, B: Memory<T>> Persistent<T, B> {
    fn refusal(&self, why: &str) -> crate::Error {
        self.comm.error(name(self.action), Cause::invalid(why))
    }

    /// Starts it.
    ///
    /// See the example of [`Comm::persistent_send`].
    ///
    /// # Errors
    /// `InvalidArgument` if it has not been waited for since its last start. Any other error comes from
    /// [`wait`](Self::wait).
    #[doc(alias = "MPI_Start")]
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        let memory = self.idle.take().ok_or_else(|| self.refusal("it is started already; wait for it first"))?;
        self.started = Some(self.comm.start_message(name(self.action), self.action, Ok(self.key), memory)?);
        Ok(())
    }

    /// Whether [`wait`](Self::wait) would return at once. If not, it first moves everything in flight on a little.
    #[doc(alias = "MPI_Test")]
    #[inline]
    pub fn test(&self) -> bool {
        self.started.as_ref().is_none_or(Request::test)
    }

    /// Waits until it is done. A receive tells of its message, and a send gives `None`.
    ///
    /// # Errors
    /// `InvalidArgument` if it is not started. `Truncated` if a received message is longer than the memory, or is not a
    /// whole number of elements. Also [those of any message](Comm#errors-of-messages).
    #[doc(alias = "MPI_Wait")]
    #[inline]
    pub fn wait(&mut self) -> Result<Option<Status>> {
        let mut request = self.started.take().ok_or_else(|| self.refusal("it is not started"))?;
        let status = match request.block() {
            Ok(Some(found)) if self.action == Action::Receive => self.comm.status(found, size_of::<T>()).map(Some),
            Ok(_) | Err(selvedge_fabric::Error::Cancelled) => Ok(None),
            Err(error) => Err(error.into()),
        };
        let (memory, result) =
            match request.give_back(status.map_err(|cause| self.comm.error(name(self.action), cause))) {
                Ok((memory, status)) => (memory, Ok(status)),
                Err(Failed { error, buffers }) => (buffers, Err(error)),
            };
        self.idle = Some(memory);
        result
    }

    /// Withdraws a started receive that no message has matched, and gives `None`. Otherwise the same as `wait`.
    #[doc(alias = "MPI_Cancel")]
    pub fn cancel(&mut self) -> Result<Option<Status>> {
        if let Some(id) = self.started.as_ref().and_then(Request::id) {
            self.comm.worker().lock().cancel(id);
        }
        self.wait()
    }

    /// The memory, unless it is started.
    #[inline]
    pub fn memory(&self) -> Option<&B> {
        self.idle.as_ref()
    }

    /// The memory, to be changed or replaced, unless it is started.
    #[inline]
    pub fn memory_mut(&mut self) -> Option<&mut B> {
        self.idle.as_mut()
    }

    /// Takes it apart for its memory. It comes back instead if it is started.
    pub fn into_memory(mut self) -> Result<B, Self> {
        self.idle.take().ok_or(self)
    }
}

/// Starts each, in order, and stops at the first that is started already.
///
/// See the example of [`Comm::persistent_send`].
///
/// # Errors
/// `InvalidArgument` if one is started already. Those before it stay started.
#[doc(alias = "MPI_Startall")]
pub fn start_all<'a, T: Pod, B: Memory<T> + 'a>(
    requests: impl IntoIterator<Item = &'a mut Persistent<T, B>>,
) -> Result<()> {
    requests.into_iter().try_for_each(Persistent::start)
}

impl<T: Pod, B: Memory<T>> Tracked for Persistent<T, B> {
    #[inline]
    fn operation(&self, _: Token) -> Option<(&Worker, Option<RequestId>)> {
        self.started.operation(Token)
    }
}

impl<T: Pod, B: Memory<T>> fmt::Debug for Persistent<T, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent")
            .field("call", &name(self.action))
            .field("started", &self.started.is_some())
            .finish()
    }
}
