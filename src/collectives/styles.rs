//! Runs a collective call in each of the three styles: blocking, nonblocking and persistent.

use bytemuck::Pod;
use selvedge_coll::call::Call;
use selvedge_coll::exec::Buffers;
use selvedge_coll::reduction::Reduction;

use super::plan::Planned;
use crate::error::Cause;
use crate::memory::bytes;
use crate::memory::sealed::{Held, Token};
use crate::request::Schedule;
use crate::{Comm, Error, Failed, Memory, MemoryMut, Request, Result};

/// A call, or why its arguments were refused.
pub(super) type Checked<'a> = Result<Call<'a>, Cause>;

/// Memory that is moved into a collective, with where its bytes are.
pub(super) struct Holding<B> {
    pub held: B,
    pub buffers: Buffers,
}

impl Holding<()> {
    pub(super) fn nothing() -> Self {
        Self { held: (), buffers: borrowed::<u8>(&[], &mut []) }
    }
}

impl<B: Held> Holding<B> {
    #[inline]
    pub(super) fn in_place<T: Pod>(mut data: B) -> Self
    where
        B: MemoryMut<T>,
    {
        Self { buffers: Buffers { send: &[], recv: bytes(data.elements(Token)) }, held: data }
    }

    /// Makes the one buffer of a call in place its input, on a rank that only reads it.
    pub(super) fn read_if(self, read: bool) -> Self {
        Self { buffers: self.buffers.swapped_if(read), ..self }
    }

    /// The (send, receive) lengths in elements.
    #[inline]
    pub(super) fn lens<T>(&self) -> (usize, usize) {
        (self.buffers.send.len() / size_of::<T>(), self.buffers.recv.len() / size_of::<T>())
    }
}

impl<S: Held, R: Held> Holding<(S, R)> {
    #[inline]
    pub(super) fn both<T: Pod>(mut send: S, mut recv: R) -> Self
    where
        S: Memory<T>,
        R: MemoryMut<T>,
    {
        Self {
            buffers: Buffers { send: bytes(send.elements(Token)), recv: bytes(recv.elements(Token)) },
            held: (send, recv),
        }
    }
}

#[inline]
pub(super) fn borrowed<T: Pod>(send: &[T], recv: &mut [T]) -> Buffers {
    Buffers { send: bytes(send), recv: bytes(&raw mut *recv) }
}

/// The (send, receive) buffers of a call in place, on a rank that only reads `data` or on one that writes it.
pub(super) fn lone<T>(data: &mut [T], read: bool) -> (&[T], &mut [T]) {
    if read { (data, &mut []) } else { (&[], data) }
}

/// The bytes of `count` elements.
#[inline]
pub(super) fn bytes_of<T>(count: usize) -> Result<usize, Cause> {
    count
        .checked_mul(size_of::<T>())
        .ok_or_else(|| Cause::invalid(format_args!("{count} elements do not fit in memory")))
}

/// Refuses buffers that must be equally long and are not.
#[inline]
pub(super) fn same_len((send, recv): (usize, usize)) -> Result<usize, Cause> {
    let unequal = format_args!("the send buffer has {send} elements and the receive buffer {recv}; make them equal");
    if send == recv { Ok(send) } else { Err(Cause::invalid(unequal)) }
}

impl Comm {
    /// The length of each rank's block, if a buffer of `len` elements has an equal one for each.
    #[inline]
    pub(super) fn block_of(&self, len: usize) -> Result<usize, Cause> {
        let size = self.size();
        let uneven = format_args!("{len} elements do not divide among {size} ranks; give each an equal block");
        if len.is_multiple_of(size) { Ok(len / size) } else { Err(Cause::invalid(uneven)) }
    }

    /// `block`, if one such for each rank makes `whole`.
    pub(super) fn block_in_whole(&self, (block, whole): (usize, usize)) -> Result<usize, Cause> {
        let size = self.size();
        let unfit =
            format_args!("a buffer of {whole} elements is not {size} blocks of {block}; give it one for each rank");
        if block.checked_mul(size) == Some(whole) { Ok(block) } else { Err(Cause::invalid(unfit)) }
    }

    /// The same, where only `root` has the whole.
    pub(super) fn block_at_root(&self, block: usize, whole: usize, root: usize) -> Result<usize, Cause> {
        if self.rank() == root { self.block_in_whole((block, whole)) } else { Ok(block) }
    }

    /// The length of a block, where `len` elements are all the blocks on `root` and one elsewhere.
    pub(super) fn lone_block(&self, len: usize, root: usize) -> Result<usize, Cause> {
        if self.rank() == root { self.block_of(len) } else { Ok(len) }
    }

    #[cold]
    pub(super) fn collective_error(&self, name: &'static str, cause: impl Into<Cause>) -> Error {
        self.error(name, cause.into().of_collective())
    }

    /// The same for the communicator's latest call, which the start of a plan is not.
    #[cold]
    pub(crate) fn latest_call_error(&self, name: &'static str, cause: impl Into<Cause>) -> Error {
        self.core().note_refusal();
        self.collective_error(name, cause)
    }

    /// A refused call uses up its number all the same, as it does on the other ranks.
    #[inline]
    fn accept<'a>(&self, call: Checked<'a>) -> Checked<'a> {
        call.inspect_err(|_| self.core().skip())
    }

    #[inline]
    pub(super) fn blocking<T: Pod>(
        &self,
        name: &'static str,
        (call, reduction): (Checked, Option<&Reduction>),
        send: &[T],
        recv: &mut [T],
    ) -> Result<()> {
        // SAFETY: both slices are borrowed until the call returns, and `Pod` elements take any bytes.
        let run = |call| Ok(unsafe { self.core().run(&call, reduction, borrowed(send, recv)) }?);
        self.accept(call).and_then(run).map_err(|cause| self.latest_call_error(name, cause))
    }

    pub(super) fn nonblocking<B: Held>(
        &self,
        name: &'static str,
        (call, reduction): (Checked, Option<&Reduction>),
        Holding { held, buffers }: Holding<B>,
    ) -> Result<Request<B>, Failed<B>> {
        let start = |call| {
            let mut prepared = self.core().prepare(&call, reduction)?;
            // SAFETY: the request holds the memory and the schedule until the operation is done.
            let id = unsafe { prepared.start(&mut self.worker().lock(), buffers) }?;
            Ok((id, prepared))
        };
        match self.accept(call).and_then(start) {
            Ok((id, prepared)) => Ok(Request::new(self, name, Some(id), Schedule::Once(prepared), held)),
            Err(cause) => Err(Failed { error: self.latest_call_error(name, cause), buffers: held }),
        }
    }

    pub(super) fn planned<P: From<Planned>>(
        &self,
        name: &'static str,
        (call, reduction): (Checked, Option<&Reduction>),
    ) -> Result<P> {
        let prepared = self.accept(call).and_then(|call| Ok(self.core().plan(&call, reduction)?));
        Ok(Planned::new(self, name, prepared.map_err(|cause| self.latest_call_error(name, cause))?).into())
    }
}
