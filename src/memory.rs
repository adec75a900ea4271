//! The kinds of memory that a nonblocking call can hold while it is in flight.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use selvedge_fabric::{RequestId, Span, Worker};

use crate::Buf;

/// Out of users' reach, since soundness rests on each implementation: the elements stay where they are, and out of
/// everyone else's hands, when the value is moved or forgotten.
pub(crate) mod sealed {
    use super::{Any, RequestId, Worker};

    /// A generic bound lets users call a sealed trait's methods, so each takes this, which they cannot name or make.
    pub struct Token;

    /// Nothing else can read it meanwhile.
    pub trait Writable {}

    /// Whatever a [`Request`](crate::Request) can hold: any [`Memory`](crate::Memory), a pair of those, or `()`.
    ///
    /// It is for bounds, and cannot be implemented elsewhere.
    pub trait Held: Send + Sized {
        /// Tells the scope that lent this memory, if one did, of the operation that now uses it.
        #[doc(hidden)]
        #[inline]
        fn begin(&mut self, _: Token, _: &Worker, _: RequestId) {}

        /// Takes back what `elements_of_message` set aside.
        #[doc(hidden)]
        fn restore(&mut self, _: Token, _: Box<dyn Any + Send + Sync>) {}

        /// What keeps the memory alive after its request has been dropped.
        #[doc(hidden)]
        fn keep(self, _: Token) -> Box<dyn Send>;
    }

    pub trait Elements<T>: Held {
        fn elements(&mut self, _: Token) -> *mut [T];

        /// The same for one message. Elements that may not be in flight while their value moves are set aside, to be kept.
        #[inline(always)]
        fn elements_of_message(&mut self, _: Token) -> (*mut [T], Option<Box<dyn Any + Send + Sync>>) {
            (self.elements(Token), None)
        }
    }
}

use sealed::{Elements, Held, Token, Writable};

/// Memory that a nonblocking call can send: a [`Buf`], a `Vec`, an `Arc<[T]>`, or a slice lent by a
/// [`Scope`](crate::Scope). A message may also be a `Box<[T]>`, or an array, which is copied at each start.
///
/// Only the library can reach the elements while they may be in flight:
///
/// ```compile_fail,E0061
/// fn pry(mut lent: impl selvedge::Memory<u8>) {
///     lent.elements();
/// }
/// ```
pub trait Memory<T: Pod>: Elements<T> {}

/// Memory that a nonblocking call can also receive into: a [`Buf`], a `Vec`, for a message a `Box<[T]>`, or a slice lent by
/// [`Scope::lend_mut`](crate::Scope::lend_mut).
///
/// A struct of your own can be an element, by [`Pod`](macro@crate::Pod) and [`Zeroable`](macro@crate::Zeroable):
///
/// ```
/// #[derive(Clone, Copy, selvedge::Pod, selvedge::Zeroable)]
/// #[repr(C)]
/// struct Particle { position: [f32; 3], kind: u32 }
/// ```
///
/// It must have no padding:
///
/// ```compile_fail,E0080
/// #[derive(Clone, Copy, selvedge::Pod, selvedge::Zeroable)]
/// #[repr(C)]
/// struct Padded(u8, u32);
/// ```
///
/// Only types for which every bit pattern is a value can be received:
///
/// ```compile_fail,E0277
/// # let job = selvedge::init().unwrap();
/// job.world().irecv(vec![false], 0, 0);
/// ```
///
/// Shared memory cannot be passed off as writable, even for a program's own elements:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Own(u8);
/// impl selvedge::MemoryMut<Own> for std::sync::Arc<[Own]> {}
/// ```
pub trait MemoryMut<T: Pod>: Memory<T> + Writable {}

macro_rules! owned_memory {
    ($($kind:ty: |$memory:ident| $elements:expr;)*) => {$(
        impl<T: Pod + Send + Sync> Held for $kind {
            fn keep(self, _: Token) -> Box<dyn Send> {
                Box::new(self)
            }
        }

        impl<T: Pod + Send + Sync> Elements<T> for $kind {
            #[inline]
            fn elements(&mut self, _: Token) -> *mut [T] {
                let $memory = self;
                $elements
            }
        }

        impl<T: Pod + Send + Sync> Memory<T> for $kind {}
    )*};
}

owned_memory! {
    Buf<T>: |buf| &raw mut **buf;
    Vec<T>: |vec| std::ptr::slice_from_raw_parts_mut(vec.as_mut_ptr(), vec.len());
    Arc<[T]>: |arc| Arc::as_ptr(arc).cast_mut();
}

impl<T> Writable for Buf<T> {}
impl<T> Writable for Vec<T> {}
impl<T: Pod + Send + Sync> MemoryMut<T> for Buf<T> {}
impl<T: Pod + Send + Sync> MemoryMut<T> for Vec<T> {}

/// Moving a box asserts that nothing else points into it, so its elements are a `Vec` while they are in flight.
impl<T: Pod + Send + Sync> Held for Box<[T]> {
    fn restore(&mut self, _: Token, aside: Box<dyn Any + Send + Sync>) {
        *self = aside.downcast::<Vec<T>>().map_or_else(|_| Self::default(), |vec| vec.into_boxed_slice());
    }

    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new(())
    }
}

impl<T: Pod + Send + Sync> Elements<T> for Box<[T]> {
    fn elements(&mut self, _: Token) -> *mut [T] {
        const { assert!(size_of::<T>() == 0, "a collective needs `Vec::from(boxed)`, which copies nothing") };
        std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)
    }

    fn elements_of_message(&mut self, _: Token) -> (*mut [T], Option<Box<dyn Any + Send + Sync>>) {
        let mut vec = std::mem::take(self).into_vec();
        (vec.elements(Token), Some(Box::new(vec)))
    }
}

impl<T: Pod + Send + Sync> Memory<T> for Box<[T]> {}
impl<T> Writable for Box<[T]> {}
impl<T: Pod + Send + Sync> MemoryMut<T> for Box<[T]> {}

impl<T: Pod + Send + Sync, const N: usize> Held for [T; N] {
    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new(())
    }
}

impl<T: Pod + Send + Sync, const N: usize> Elements<T> for [T; N] {
    fn elements(&mut self, _: Token) -> *mut [T] {
        // It depends on `N`, so that only a program that comes here fails to compile.
        const { assert!(N == 0, "an array moves with its request, so a collective needs `Vec::from(array)`") };
        std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)
    }

    fn elements_of_message(&mut self, _: Token) -> (*mut [T], Option<Box<dyn Any + Send + Sync>>) {
        let mut copy = self.to_vec();
        (copy.elements(Token), Some(Box::new(copy)))
    }
}

impl<T: Pod + Send + Sync, const N: usize> Memory<T> for [T; N] {}

impl Held for () {
    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new(())
    }
}

impl<A: Held, B: Held> Held for (A, B) {
    #[inline]
    fn begin(&mut self, _: Token, worker: &Worker, id: RequestId) {
        self.0.begin(Token, worker, id);
        self.1.begin(Token, worker, id);
    }

    fn keep(self, _: Token) -> Box<dyn Send> {
        Box::new((self.0.keep(Token), self.1.keep(Token)))
    }
}

/// The bytes of `elements`.
#[inline]
pub(crate) fn bytes<T: Pod>(elements: *const [T]) -> *mut [u8] {
    const { assert!(size_of::<T>() > 0, "elements must have a size") };
    std::ptr::slice_from_raw_parts_mut(elements.cast::<u8>().cast_mut(), elements.len() * size_of::<T>())
}

/// The span of `elements`.
///
/// # Safety
/// As for [`Span::new`]: in effect, they are held or borrowed until the operation is done.
#[inline]
pub(crate) unsafe fn span<T: Pod>(elements: *const [T]) -> Span {
    // SAFETY: the caller's promise; `Pod` elements have no padding, and take any bytes.
    unsafe { Span::new(elements.cast(), bytes(elements).len()) }
}
