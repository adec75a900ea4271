//! The collectives on single values, and those that find out how long their result is.

use bytemuck::Pod;

use crate::error::Cause;
use crate::{BitAnd, BitOr, Comm, ErrorKind, Op, Result};

impl Comm {
    /// An [`allreduce`](Self::allreduce) of one value.
    ///
    /// ```
    /// use selvedge::{Indexed, Min, Sum};
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let centre = world.allreduce_one([1.0, 0.0, 2.0], Sum)?.map(|sum: f64| sum / world.size() as f64);
    /// let best = world.allreduce_one(Indexed { value: 0.5, index: world.rank() }, Min)?;
    /// assert_eq!((centre, best.index), ([1.0, 0.0, 2.0], 0));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    pub fn allreduce_one<T: Pod>(&self, value: T, op: impl Op<T>) -> Result<T> {
        let mut result = [value];
        self.allreduce(&[value], &mut result, op).map(|()| result[0])
    }

    /// Whether every rank's `flag` is true. It is a collective call.
    #[doc(alias = "MPI_LAND")]
    pub fn all(&self, flag: bool) -> Result<bool> {
        Ok(self.allreduce_one(u8::from(flag), BitAnd)? != 0)
    }

    /// Whether any rank's `flag` is true. It is a collective call.
    #[doc(alias = "MPI_LOR")]
    pub fn any(&self, flag: bool) -> Result<bool> {
        Ok(self.allreduce_one(u8::from(flag), BitOr)? != 0)
    }

    /// An [`allreduce_in_place`](Self::allreduce_in_place) of flags, by [`BitAnd`], [`BitOr`] or [`BitXor`](crate::BitXor).
    #[doc(alias = "MPI_LXOR")]
    pub fn allreduce_flags(&self, flags: &mut [bool], op: impl Op<u8>) -> Result<()> {
        let mut bytes = bytemuck::cast_slice::<bool, u8>(flags).to_vec();
        self.allreduce_in_place(&mut bytes, op)?;
        flags.iter_mut().zip(bytes).for_each(|(flag, byte)| *flag = byte != 0);
        Ok(())
    }

    /// Every rank's `send`, each of any length, one after another in rank order.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let all = world.allgather_vec(&vec![7u8; world.rank()])?;
    /// assert_eq!(all.len(), (0..world.size()).sum::<usize>());
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Here and in `gather_vec` and `broadcast_vec`, a rank that has no memory for the result gets `Resource` and fails
    /// the job. Also [those of any collective](Comm#errors-of-collectives).
    pub fn allgather_vec<T: Pod>(&self, send: &[T]) -> Result<Vec<T>> {
        Ok(self.gather_counted(send, None)?.0)
    }

    /// The same on `root`, and an empty vector elsewhere.
    pub fn gather_vec<T: Pod>(&self, send: &[T], root: usize) -> Result<Vec<T>> {
        Ok(self.gather_counted(send, Some(root))?.0)
    }

    /// Makes every rank's `data` a copy of that of `root`, whatever its length was.
    pub fn broadcast_vec<T: Pod>(&self, data: &mut Vec<T>, root: usize) -> Result<()> {
        let mut len = [data.len()];
        self.broadcast(&mut len, root)?;
        self.resize("broadcast_vec", data, len[0])?;
        self.broadcast(data, root)
    }

    /// What `root`, or else every rank, gathers, and how much of it each rank sent.
    pub(crate) fn gather_counted<T: Pod>(&self, send: &[T], root: Option<usize>) -> Result<(Vec<T>, Vec<usize>)> {
        let receives = root.is_none_or(|root| root == self.rank());
        let (mut all, mut counts) = (Vec::new(), vec![0; if receives { self.size() } else { 0 }]);
        match root {
            Some(root) => self.gather(&[send.len()], &mut counts, root)?,
            None => self.allgather(&[send.len()], &mut counts)?,
        }
        let name = if root.is_some() { "gather_vec" } else { "allgather_vec" };
        self.resize(name, &mut all, counts.iter().fold(0, |sum, &count| sum.saturating_add(count)))?;
        match root {
            Some(root) => self.gatherv(send, &mut all, &counts, root)?,
            None => self.allgatherv(send, &mut all, &counts)?,
        }
        Ok((all, counts))
    }

    fn resize<T: Pod>(&self, call: &'static str, data: &mut Vec<T>, len: usize) -> Result<()> {
        data.try_reserve_exact(len.saturating_sub(data.len())).map_err(|_| {
            self.fail_job(
                self.error(call, Cause::new(ErrorKind::Resource, format_args!("no memory for {len} elements"))),
            )
        })?;
        data.resize(len, T::zeroed());
        Ok(())
    }
}
