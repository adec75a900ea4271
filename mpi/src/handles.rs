//! Handles, and the tables in which they are looked up without a lock. A stale or stray handle finds nothing.

use std::ops::Deref;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::constants::*;
use crate::error::{Error, Result, ensure, error};

/// One of the standard's small constants, or (from the low bits) an index, a [`Kind`] and a generation.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

const INDEX_BITS: u32 = 26;
const CHUNK_SLOTS: usize = 1024;
const CHUNKS: usize = 4096;

#[derive(Clone, Copy)]
pub enum Kind {
    Comm = 1,
    Datatype,
    Errhandler,
    Group,
    Info,
    Message,
    Op,
    Request,
}

impl Kind {
    /// The error for a handle that should have been of this kind.
    #[cold]
    pub fn invalid(self, handle: Handle) -> Error {
        let (class, null, name) = match self {
            Self::Comm => (ERR_COMM, COMM_NULL, "communicator"),
            Self::Datatype => (ERR_TYPE, DATATYPE_NULL, "datatype"),
            Self::Errhandler => (ERR_ERRHANDLER, ERRHANDLER_NULL, "error handler"),
            Self::Group => (ERR_GROUP, GROUP_NULL, "group"),
            Self::Info => (ERR_INFO, INFO_NULL, "info object"),
            Self::Message => (ERR_REQUEST, MESSAGE_NULL, "message"),
            Self::Op => (ERR_OP, OP_NULL, "operation"),
            Self::Request => (ERR_REQUEST, REQUEST_NULL, "request"),
        };
        match handle.0 {
            _ if handle == null => error!(class, "the {name} is the null handle; check the call that was to make it"),
            ..0x400 => error!(class, "the constant {:#x} is no {name} that this call takes", handle.0),
            other => error!(
                class,
                "{other:#x} is no live {name}: it was freed or never made, or the program was built with the mpi.h \
                 of another ABI"
            ),
        }
    }
}

impl Handle {
    /// One more than the largest index.
    pub const INDEXES: usize = 1 << INDEX_BITS;

    #[inline]
    pub const fn new(kind: Kind, index: usize, generation: u32) -> Self {
        Self((generation as usize) << 32 | (kind as usize) << INDEX_BITS | index)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 % Self::INDEXES
    }

    /// All but the generation, which fits a positive `int`.
    pub fn to_int(self) -> i32 {
        self.0 as i32
    }
}

/// An object that stays alive while it is used, even if its handle is freed. Predefined ones cost nothing.
pub enum Ref<T: 'static> {
    Predefined(&'static T),
    Made(Arc<T>),
}

impl<T> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Predefined(object) => Self::Predefined(object),
            Self::Made(object) => Self::Made(object.clone()),
        }
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Predefined(object) => object,
            Self::Made(object) => object,
        }
    }
}

struct Slot<T> {
    /// The handle that names it now, or 0.
    handle: AtomicUsize,
    /// From `Arc::into_raw`.
    object: AtomicPtr<T>,
}

struct Vacancies {
    freed: Vec<usize>,
    never_used: usize,
    generation: u32,
}

/// The objects of one kind that a program has made. Slots never move or go.
pub struct Table<T> {
    kind: Kind,
    chunks: [OnceLock<Box<[Slot<T>]>>; CHUNKS],
    vacancies: Mutex<Vacancies>,
}

impl<T: Send + Sync> Table<T> {
    pub const fn new(kind: Kind) -> Self {
        let vacancies = Mutex::new(Vacancies { freed: Vec::new(), never_used: 0, generation: 0 });
        Self { kind, chunks: [const { OnceLock::new() }; CHUNKS], vacancies }
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&Slot<T>> {
        self.chunks.get(index / CHUNK_SLOTS)?.get()?.get(index % CHUNK_SLOTS)
    }

    #[inline]
    fn live(&self, handle: Handle) -> Result<&Slot<T>> {
        let named = |slot: &&Slot<T>| handle.0 != 0 && slot.handle.load(Ordering::Acquire) == handle.0;
        self.slot(handle.index()).filter(named).ok_or_else(|| self.kind.invalid(handle))
    }

    pub fn insert(&self, object: impl Into<Arc<T>>) -> Result<Handle> {
        let mut vacancies = self.vacancies.lock();
        let index = vacancies.freed.pop().unwrap_or(vacancies.never_used);
        ensure!(index < CHUNKS * CHUNK_SLOTS, ERR_NO_MEM, "{index} objects of this kind exist already; free some");
        vacancies.never_used = vacancies.never_used.max(index + 1);
        vacancies.generation = vacancies.generation.wrapping_add(1);
        let empty = |_| Slot { handle: AtomicUsize::new(0), object: AtomicPtr::default() };
        let slot = &self.chunks[index / CHUNK_SLOTS].get_or_init(|| (0..CHUNK_SLOTS).map(empty).collect())
            [index % CHUNK_SLOTS];
        let handle = Handle::new(self.kind, index, vacancies.generation);
        slot.object.store(Arc::into_raw(object.into()).cast_mut(), Ordering::Relaxed);
        slot.handle.store(handle.0, Ordering::Release);
        Ok(handle)
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        let object = self.live(handle)?.object.load(Ordering::Relaxed);
        // SAFETY: the slot holds a count, and MPI forbids freeing a handle while another thread is passing it in.
        unsafe {
            Arc::increment_strong_count(object);
            Ok(Arc::from_raw(object))
        }
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        let mut vacancies = self.vacancies.lock();
        let slot = self.live(handle)?;
        slot.handle.store(0, Ordering::Relaxed);
        vacancies.freed.push(handle.index());
        // SAFETY: this takes the slot's count, which the lock lets only one thread do.
        Ok(unsafe { Arc::from_raw(slot.object.load(Ordering::Relaxed)) })
    }

    /// The live handle with the index of this one.
    pub fn current(&self, handle: Handle) -> Option<Handle> {
        Some(Handle(self.slot(handle.index())?.handle.load(Ordering::Acquire)))
    }
}
