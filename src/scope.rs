//! Lends borrowed slices to nonblocking calls, and does not return while any is in flight.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use parking_lot::Mutex;
use selvedge_fabric::{RequestId, Worker};
use smallvec::SmallVec;

use crate::memory::sealed::{Elements, Held, Token, Writable};
use crate::{Memory, MemoryMut};

/// The operations of one engine that have been started on a scope's slices. Those that have ended name nothing, and
/// are only cleared out when room runs short, so that ending one costs the scope nothing.
struct Account {
    worker: Worker,
    operations: SmallVec<[RequestId; 64]>,
}

impl Account {
    #[cold]
    fn make_room(&mut self) {
        let mut engine = self.worker.lock();
        self.operations.retain(|id| !engine.has_ended(*id));
        self.operations.reserve(self.operations.len());
    }

    #[inline]
    fn settle(&self) {
        let mut engine = self.worker.lock();
        if self.operations.iter().all(|&id| engine.has_ended(id)) {
            return;
        }
        for &id in &self.operations {
            engine.cancel(id);
        }
        for &id in &self.operations {
            if engine.is_done(id) {
                continue;
            }
            if std::thread::panicking() {
                // Its peer may be waiting for something that this rank will now never do.
                engine.fail_for_panic();
            }
            engine.wait_for(id);
        }
    }
}

/// There is one account, unless the process has joined several jobs.
struct Ledger(Mutex<SmallVec<[Account; 1]>>);

impl Ledger {
    #[inline(always)]
    fn enter(&self, worker: &Worker, id: RequestId) {
        let mut accounts = self.0.lock();
        let at = accounts.iter().position(|account| account.worker.is(worker)).unwrap_or_else(|| {
            accounts.push(Account { worker: worker.clone(), operations: SmallVec::new() });
            accounts.len() - 1
        });
        let account = &mut accounts[at];
        account.operations.push(id);
        if account.operations.len() == account.operations.capacity() {
            account.make_room();
        }
    }
}

impl Drop for Ledger {
    #[inline]
    fn drop(&mut self) {
        self.0.get_mut().iter().filter(|account| !account.worker.is_forked()).for_each(Account::settle);
    }
}

/// Lends slices that outlive it. Made by [`scope`].
pub struct Scope<'env> {
    ledger: Ledger,
    /// Invariant, so that it cannot be shortened to fit a slice that dies inside the scope.
    env: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// Runs `body`, in which borrowed slices can be lent to nonblocking calls.
///
/// Before it returns or unwinds, receives that nobody waited for are cancelled, and whatever else is in flight is
/// waited for. A panic that would have to wait fails the job instead. A scope allocates nothing until 32 calls are in
/// flight at once.
///
/// ```
/// # let job = selvedge::init()?;
/// # let world = job.world();
/// let (out, mut back) = ([1, 2, 3], [0; 3]);
/// selvedge::scope(|scope| {
///     let receive = world.irecv(scope.lend_mut(&mut back), world.rank(), 0)?;
///     world.isend(scope.lend(&out), world.rank(), 0)?.wait()?;
///     receive.wait()?;
///     Ok::<(), selvedge::Error>(())
/// })?;
/// assert_eq!(back, out);
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// A [`Failed`](crate::Failed) holds the lent slice, so it cannot leave in a `Box<dyn Error>`. Let the body return
/// selvedge's own [`Result`](crate::Result), as above, and convert that outside.
///
/// A lent slice cannot be touched until the scope ends, except through what the request gives back:
///
/// ```compile_fail,E0503
/// # let job = selvedge::init().unwrap();
/// let mut data = [0u8; 8];
/// selvedge::scope(|scope| {
///     std::mem::forget(job.world().irecv(scope.lend_mut(&mut data), 0, 0));
///     let first = data[0];
/// });
/// ```
///
/// It must outlive the scope:
///
/// ```compile_fail,E0597
/// # let job = selvedge::init().unwrap();
/// selvedge::scope(|scope| {
///     let mut data = [0u8; 8];
///     std::mem::forget(job.world().irecv(scope.lend_mut(&mut data), 0, 0));
/// });
/// ```
///
/// And no request leaves with it:
///
/// ```compile_fail
/// # let job = selvedge::init().unwrap();
/// let mut data = [0u8; 8];
/// let escaped = selvedge::scope(|scope| job.world().irecv(scope.lend_mut(&mut data), 0, 0));
/// ```
pub fn scope<'env, R>(body: impl FnOnce(&Scope<'env>) -> R) -> R {
    body(&Scope { ledger: Ledger(Mutex::default()), env: PhantomData })
}

impl<'env> Scope<'env> {
    /// Lends a slice to send.
    #[inline(always)]
    pub fn lend<T>(&self, slice: &'env [T]) -> Lent<'_, T> {
        Lent { elements: NonNull::from(slice), ledger: &self.ledger }
    }

    /// Lends a slice to receive into, or to send.
    #[inline(always)]
    pub fn lend_mut<T>(&self, slice: &'env mut [T]) -> LentMut<'_, T> {
        LentMut(Lent { elements: NonNull::from(slice), ledger: &self.ledger }, PhantomData)
    }
}

/// A slice that a [`Scope`] has lent for sending.
pub struct Lent<'scope, T> {
    elements: NonNull<[T]>,
    ledger: &'scope Ledger,
}

/// A slice that a [`Scope`] has lent for sending or receiving.
pub struct LentMut<'scope, T>(Lent<'scope, T>, PhantomData<&'scope mut [T]>);

// SAFETY: it is a shared reference to the elements. `LentMut`'s marker adds what a mutable one needs.
unsafe impl<T: Sync> Send for Lent<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Lent<'_, T> {}

impl<T> Deref for Lent<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the slice outlives the scope, and whoever has this value has it back from any request.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for LentMut<'_, T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for LentMut<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and it was borrowed mutably.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T: Sync> Held for Lent<'_, T> {
    #[inline(always)]
    fn begin(&mut self, _: Token, worker: &Worker, id: RequestId) {
        self.ledger.enter(worker, id);
    }

    /// The entry stays in the ledger, so the scope waits.
    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new(())
    }
}

impl<T: Send + Sync> Held for LentMut<'_, T> {
    #[inline(always)]
    fn begin(&mut self, _: Token, worker: &Worker, id: RequestId) {
        self.0.begin(Token, worker, id);
    }

    fn keep(self, _: Token) -> Box<dyn Send> {
        self.0.keep(Token)
    }
}

impl<T: Sync> Elements<T> for Lent<'_, T> {
    #[inline(always)]
    fn elements(&mut self, _: Token) -> *mut [T] {
        self.elements.as_ptr()
    }
}

impl<T: Send + Sync> Elements<T> for LentMut<'_, T> {
    #[inline(always)]
    fn elements(&mut self, _: Token) -> *mut [T] {
        self.0.elements(Token)
    }
}

impl<T> Writable for LentMut<'_, T> {}
impl<T: Pod + Sync> Memory<T> for Lent<'_, T> {}
impl<T: Pod + Send + Sync> Memory<T> for LentMut<'_, T> {}
impl<T: Pod + Send + Sync> MemoryMut<T> for LentMut<'_, T> {}
