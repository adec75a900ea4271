//! Lends borrowed slices to nonblocking calls, and does not return while any is in flight.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use parking_lot::Mutex;
use selvedge_fabric::{Fabric, OpId};
use slab::Slab;

use crate::memory::sealed::{Elements, Held, Token, Writable};
use crate::{Memory, MemoryMut};

/// The operations that use a scope's slices and have not been waited for.
struct Ledger(Mutex<Slab<(Fabric, OpId)>>);

impl Drop for Ledger {
    fn drop(&mut self) {
        let operations = self.0.get_mut();
        operations.retain(|_, (fabric, id)| !fabric.is_forked() && !fabric.lock().cancel(*id));
        for (fabric, id) in operations.drain() {
            let mut engine = fabric.lock();
            if std::thread::panicking() && !engine.is_done(id) {
                // Its peer may be waiting for something that this rank will now never do.
                engine.fail_for_panic();
            }
            engine.wait_until(|engine| engine.is_done(id));
        }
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
/// waited for. A panic that would have to wait fails the job instead.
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
    body(&Scope { ledger: Ledger(Mutex::new(Slab::with_capacity(128))), env: PhantomData })
}

impl<'env> Scope<'env> {
    /// Lends a slice to send.
    #[inline]
    pub fn lend<T>(&self, slice: &'env [T]) -> Lent<'_, T> {
        Lent { elements: NonNull::from(slice), ledger: &self.ledger, entry: None }
    }

    /// Lends a slice to receive into, or to send.
    #[inline]
    pub fn lend_mut<T>(&self, slice: &'env mut [T]) -> LentMut<'_, T> {
        LentMut(Lent { elements: NonNull::from(slice), ledger: &self.ledger, entry: None }, PhantomData)
    }
}

/// A slice that a [`Scope`] has lent for sending.
pub struct Lent<'scope, T> {
    elements: NonNull<[T]>,
    ledger: &'scope Ledger,
    entry: Option<u32>,
}

/// A slice that a [`Scope`] has lent for sending or receiving.
pub struct LentMut<'scope, T>(Lent<'scope, T>, PhantomData<&'scope mut [T]>);

// SAFETY: it is a shared reference to the elements. `LentMut`'s marker adds what a mutable one needs.
unsafe impl<T: Sync> Send for Lent<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Lent<'_, T> {}

impl<T> Deref for Lent<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the slice outlives the scope, and whoever has this value has it back from any request.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> Deref for LentMut<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for LentMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and it was borrowed mutably.
        unsafe { self.0.elements.as_mut() }
    }
}

impl<T: Sync> Held for Lent<'_, T> {
    #[inline]
    fn begin(&mut self, _: Token, fabric: &Fabric, id: OpId) {
        self.entry = Some(self.ledger.0.lock().insert((fabric.clone(), id)) as u32);
    }

    #[inline]
    fn end(&mut self, _: Token) {
        if let Some(entry) = self.entry.take() {
            self.ledger.0.lock().remove(entry as usize);
        }
    }

    /// The entry stays in the ledger, so the scope waits.
    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new(())
    }
}

impl<T: Send + Sync> Held for LentMut<'_, T> {
    #[inline]
    fn begin(&mut self, _: Token, fabric: &Fabric, id: OpId) {
        self.0.begin(Token, fabric, id);
    }

    #[inline]
    fn end(&mut self, _: Token) {
        self.0.end(Token);
    }

    fn keep(self, _: Token) -> Box<dyn Send> {
        self.0.keep(Token)
    }
}

impl<T: Sync> Elements<T> for Lent<'_, T> {
    #[inline]
    fn elements(&mut self, _: Token) -> *mut [T] {
        self.elements.as_ptr()
    }
}

impl<T: Send + Sync> Elements<T> for LentMut<'_, T> {
    #[inline]
    fn elements(&mut self, _: Token) -> *mut [T] {
        self.0.elements(Token)
    }
}

impl<T> Writable for LentMut<'_, T> {}
impl<T: Pod + Sync> Memory<T> for Lent<'_, T> {}
impl<T: Pod + Send + Sync> Memory<T> for LentMut<'_, T> {}
impl<T: Pod + Send + Sync> MemoryMut<T> for LentMut<'_, T> {}
