//! A call that is ready to start: its schedule, its scratch and its identity.

use std::ptr::NonNull;
use std::sync::Arc;

use selvedge_fabric::{CallId, Engine, Locked, Miss, Rank, Region, RequestId, Standing, Task};

use super::ExecError;
use super::graph::Run;
use super::key::CallKey;
use super::lengths::Lengths;
use super::local::Bases;
use super::pooled::Pooled;
use super::template::{Template, TemplateKind};
use crate::call::Call;
use crate::reduction::Reduction;
use crate::schedule::Builder;

/// The caller's memory for one call. A call in place has only `recv`.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// What is read.
    pub send: *const [u8],
    /// What is written.
    pub recv: *mut [u8],
}

impl Buffers {
    /// With the two sides exchanged, if `swap`.
    #[inline]
    #[must_use]
    pub fn swapped_if(self, swap: bool) -> Self {
        if swap { Self { send: self.recv, recv: self.send.cast_mut() } } else { self }
    }
}

/// The `needed` bytes of a plan that cannot start.
pub(super) const UNPLANNED: (usize, usize) = (usize::MAX, usize::MAX);

#[cold]
fn too_short((send, recv): (usize, usize), needed: (usize, usize)) -> ExecError {
    match needed {
        UNPLANNED => ExecError::Unplanned,
        (needed_bytes, _) if send < needed_bytes => ExecError::TooShort { side: "send", len_bytes: send, needed_bytes },
        (_, needed_bytes) => ExecError::TooShort { side: "receive", len_bytes: recv, needed_bytes },
    }
}

pub(super) struct Parts {
    pub run: Run,
    pub lengths: Lengths,
    /// What follows `run`, if that is only the first phase of an alltoallv by nodes.
    pub pooled: Option<Box<Pooled>>,
    pub key: CallKey,
    /// In place of a key, if the schedule serves any counts.
    pub template: Option<Template>,
    /// Its messages are short enough for the inline run, if it has one.
    is_small: bool,
    pub scratch: Option<Region>,
    /// A plan's room in the engine.
    pub room: Option<Standing>,
    /// The least (send, receive) bytes.
    pub needed: (usize, usize),
    pub context: u64,
    /// Of the latest start. The next has one more.
    pub number: u64,
    /// That of a plan which takes new counts. The communicator's may be held by another thread's call.
    pub builder: Option<Box<Builder>>,
}

/// A collective that can be started. It keeps its address when moved, since the engine points to it while it runs.
pub struct Prepared(NonNull<Parts>);

// SAFETY: it owns its parts as a box would, and they are `Send`.
unsafe impl Send for Prepared {}
// SAFETY: a shared reference gives nothing.
unsafe impl Sync for Prepared {}

impl Prepared {
    pub(super) fn new(members: Arc<[Rank]>) -> Self {
        let parts = Parts {
            run: Run::new(members),
            lengths: Lengths::new(),
            pooled: None,
            key: CallKey::default(),
            template: None,
            is_small: true,
            scratch: None,
            room: None,
            needed: (0, 0),
            context: 0,
            number: 0,
            builder: None,
        };
        Self(NonNull::from(Box::leak(Box::new(parts))))
    }

    #[inline]
    pub(super) fn parts(&mut self) -> &mut Parts {
        // SAFETY: the parts are this value's, and `start` forbids using it while the engine does.
        unsafe { self.0.as_mut() }
    }

    /// Gives the next start its number and its buffers, which is unsafe as [`start`](Self::start) is.
    #[inline(always)]
    unsafe fn aim(&mut self, engine: &mut Engine, Buffers { send, recv }: Buffers) -> Result<&mut Parts, ExecError> {
        let parts = self.parts();
        let Parts { run, scratch, needed, context, number, .. } = parts;
        *number += 1;
        if send.len() < needed.0 || recv.len() < needed.1 {
            engine.note_refusal(*context, *number);
            return Err(too_short((send.len(), recv.len()), *needed));
        }
        let scratch = scratch.as_ref().map_or(std::ptr::null_mut(), Region::start);
        // SAFETY: the caller's promise; `needed` and the scratch cover the schedule's extents.
        run.aim(*context, *number, unsafe { Bases::new(send.cast(), recv.cast(), scratch) });
        engine.note_call(CallId { context: *context, number: *number, signature: run.signature, resumable: false });
        Ok(parts)
    }

    /// Starts it on the engine of the communicator that prepared it. If the buffers are too short, nothing is sent.
    ///
    /// # Safety
    /// Until the operation is done, this value is moved at most; the buffers are initialised and disjoint; nothing
    /// else writes either; and nothing else reads `recv`.
    #[inline]
    pub unsafe fn start(&mut self, engine: &mut Engine, buffers: Buffers) -> Result<RequestId, ExecError> {
        let may_run_inline = self.parts().may_run_inline(engine);
        // SAFETY: the caller's promise.
        let parts = unsafe { self.aim(engine, buffers) }?;
        Ok(match parts.run_inline(engine, may_run_inline, false) {
            Ok(()) => engine.done_task(),
            // SAFETY: the caller's promise, which also leaves the parts, on the heap, to the engine.
            Err(miss) => unsafe { parts.go_on(engine, miss) },
        })
    }

    /// Starts it and waits.
    ///
    /// # Safety
    /// The buffers are as [`start`](Self::start) requires, until this returns.
    #[inline(always)]
    pub unsafe fn run(&mut self, engine: &mut Locked<'_>, buffers: Buffers) -> Result<(), ExecError> {
        let may_run_inline = self.parts().may_run_inline(engine);
        // SAFETY: the caller's promise.
        let parts = unsafe { self.aim(engine, buffers) }?;
        // SAFETY: the caller's promise.
        parts.run_inline(engine, may_run_inline, true).or_else(|miss| unsafe { parts.run_on(engine, miss) })
    }
}

impl Parts {
    /// Whether its schedule is that of the call, or has been made so.
    #[inline(always)]
    pub(super) fn serves(&mut self, call: &Call, reduction: Option<&Reduction>) -> bool {
        let Some(template) = &mut self.template else { return self.key.is(call, reduction) };
        let filled =
            (TemplateKind::of(call) == Some(template.kind)).then(|| template.fill(call, &mut self.run.schedule));
        filled.flatten().map(|filled| (self.needed, self.is_small) = (filled.needed, filled.is_small)).is_some()
    }

    /// Makes it a template, or else the schedule of just this call.
    pub(super) fn set_key(&mut self, call: &Call, reduction: Option<&Reduction>, template: Option<Template>) {
        self.key.set(call, reduction);
        (self.run.skips_empty, self.template, self.is_small) = (template.is_some(), template, true);
    }

    #[inline(always)]
    fn may_run_inline(&self, engine: &mut Engine) -> bool {
        self.is_small && !self.run.inline.steps.is_empty() && engine.may_run_inline()
    }

    #[inline(always)]
    fn run_inline(&mut self, engine: &mut Engine, may: bool, polling: bool) -> Result<(), Miss> {
        if may { self.run.run_inline(engine, polling) } else { Err(Miss::Unfit) }
    }

    /// Hands the engine what is left after an inline run. The parts are then left alone until it is done.
    #[inline(always)]
    unsafe fn go_on(&mut self, engine: &mut Engine, miss: Miss) -> RequestId {
        let Self { run, lengths, pooled, scratch, .. } = self;
        if miss == Miss::NotYet && engine.is_idle() {
            // SAFETY: the caller's promise.
            return unsafe { engine.suspend_task(NonNull::from(run)) };
        }
        if let Some(pooled) = pooled {
            // SAFETY: the caller's promise. The run has just been aimed and, having later phases, never runs inline.
            return unsafe { engine.start_task(NonNull::from(pooled.wrap(run, scratch))) };
        }
        let scratch = scratch.as_ref().map_or(std::ptr::null_mut(), Region::start);
        // SAFETY: the lengths are those of this schedule, which has just been aimed and, having them, never runs inline.
        let task: &mut dyn Task = if lengths.are_carried() { unsafe { lengths.wrap(run, scratch) } } else { run };
        // SAFETY: the caller's promise.
        unsafe { engine.start_task(NonNull::from(task)) }
    }

    /// The same, and waits. The run is aimed at buffers that outlive this call.
    #[inline(never)]
    unsafe fn run_on(&mut self, engine: &mut Locked<'_>, miss: Miss) -> Result<(), ExecError> {
        // SAFETY: the operation is waited for here.
        let id = unsafe { self.go_on(engine, miss) };
        Ok(engine.wait(id).map(drop)?)
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and `start` forbids dropping this while the engine uses it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
