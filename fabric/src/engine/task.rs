//! Requests made of many steps, such as collectives, which the engine advances without knowing what they are.

use std::ptr::NonNull;

use slab::Slab;

use super::deferred::{Errand, contain_panic};
use super::{End, Engine, Miss, Owner, Receiving, Request, RequestId};
use crate::queue::{Queue, Queues};
use crate::{CallId, FailureKind, Fold, MatchKey, Rank, Span, Transport};

/// What a task needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    /// One of its steps to finish.
    Waiting,
    /// Another turn, soon: it has local work.
    Busy,
    /// A call of [`Task::call_out`], and then another turn.
    CallOut,
    /// Nothing. It has no step in flight.
    Done,
}

/// A request of many steps.
pub trait Task: Send {
    /// Starts the steps that can start, and does a little local work. The engine's lock is held.
    fn advance(&mut self, context: &mut TaskContext<'_>) -> Advance;

    /// Does what may be slow, may panic or is the caller's code, outside the lock. An error fails the job.
    fn call_out(&mut self) -> Result<(), String>;

    /// Whether the [`call_out`](Self::call_out) that it has asked for may run the caller's code.
    fn calls_caller(&self) -> bool {
        true
    }

    /// Goes on [at once](Engine::try_recv), to its end if it can. Only a task that is [suspended](Engine::suspend_task) is
    /// asked, and only while the engine [is idle](Engine::is_idle).
    fn resume(&mut self, _: &mut Engine) -> Result<(), Miss> {
        Err(Miss::Unfit)
    }
}

/// A task's way to the transports. Steps match on `key`; ranks that differ in `signature` or in length fail the job.
pub struct TaskContext<'a> {
    engine: &'a mut Engine,
    task: u32,
}

impl TaskContext<'_> {
    /// Whether [`lend`](Self::lend) is of any use.
    #[inline]
    pub fn pins(&self) -> bool {
        self.engine.network.as_ref().is_some_and(|network| network.pins())
    }

    /// Names a buffer that steps only read and one that they write, so that each is registered once for all of them.
    ///
    /// # Safety
    /// What is mapped of them stays so until the task is done.
    pub unsafe fn lend(&mut self, buffers: [Span; 2]) {
        self.engine.network.iter_mut().for_each(|network| network.start_call(self.task, buffers));
    }

    /// Starts a send. True if it is over already, in which case it is not reported again.
    #[inline]
    pub fn send(&mut self, step: u32, key: MatchKey, signature: u64, from: Span) -> bool {
        self.engine.start_send(key, signature, from, Owner::Step { task: self.task, step }, false).is_none()
    }

    /// Starts a receive.
    #[inline]
    pub fn recv(&mut self, step: u32, key: MatchKey, signature: u64, into: Span, fold: Option<Fold>) -> RequestId {
        let complete = |receive: &mut Request| (receive.signature, receive.fold) = (signature, fold);
        self.engine.start_recv(key, into, Owner::Step { task: self.task, step }, complete)
    }

    /// Whether reductions of `len` bytes from `peer` may [follow](Self::reduce_after) others, and be followed.
    pub fn may_follow(&self, peer: Rank, len: usize) -> bool {
        self.engine.shm.as_ref().is_some_and(|shm| len > shm.largest_payload())
            && self.engine.peers[peer].route.is(Transport::Shm)
    }

    /// Starts a reduction into the same elements as the one `before`, which need not have ended: each part is reduced
    /// from all sources while it is in the cache. Both messages are equally long, and [may follow](Self::may_follow).
    pub fn reduce_after(
        &mut self,
        before: RequestId,
        step: u32,
        (key, signature): (MatchKey, u64),
        into: Span,
        fold: Option<Fold>,
    ) -> RequestId {
        let complete = |it: &mut Request| (it.signature, it.fold, it.after) = (signature, fold, Some(before));
        self.engine.start_recv(key, into, Owner::Step { task: self.task, step }, complete)
    }

    /// Whether a local copy of `len` bytes into a result had better bypass the caches.
    pub fn streams_copy(&self, len: usize) -> bool {
        self.engine.shm.as_ref().is_some_and(|shm| shm.streams_local_copy(len))
    }

    /// Starts to trade `span` for that of the peer's swap.
    #[inline]
    pub fn swap(&mut self, step: u32, key: MatchKey, signature: u64, span: Span) {
        self.engine.start_swap(key, signature, span, Owner::Step { task: self.task, step });
    }

    /// Fails the job, because `peer`'s call differs from this rank's as `how` says. The task must then wait.
    #[cold]
    pub fn disagree(&mut self, peer: Rank, how: std::fmt::Arguments) {
        let rank = self.engine.peers.own();
        let message = format!("rank {peer} disagrees with rank {rank}: {how}; make their counts match");
        self.engine.fail(FailureKind::Disagreement, peer, message);
    }

    /// A step that has finished since the task last asked.
    #[inline]
    pub fn next_finished(&mut self) -> Option<u32> {
        let Tasks { slots, queues, .. } = &mut self.engine.requests.tasks;
        queues.pop(&mut slots[self.task as usize].finished)
    }
}

#[derive(Clone, Copy)]
struct TaskPointer(NonNull<dyn Task>);

// SAFETY: tasks are `Send`, and a slot's stage gives its task to one thread at a time.
unsafe impl Send for TaskPointer {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TaskState {
    Waiting,
    /// It is running or queued to.
    Runnable,
    /// A [`Callout`] has it, so its request cannot end.
    CalledOut,
}

struct TaskSlot {
    task: TaskPointer,
    request: u32,
    call: CallId,
    stage: TaskState,
    finished: Queue,
}

pub(crate) struct Tasks {
    slots: Slab<TaskSlot>,
    queues: Queues<u32>,
    runnable: Queue,
    /// One that has not been advanced yet.
    suspended: Option<u32>,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        Self { slots: Slab::with_capacity(64), queues: Queues::new(), runnable: Queue::default(), suspended: None }
    }

    pub(crate) fn reserve(&mut self, requests: usize) {
        self.slots.reserve(requests);
        self.queues.reserve(2 * requests);
    }

    #[inline]
    pub(crate) fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    #[inline]
    pub(crate) fn finish_step(&mut self, task: u32, step: u32) {
        let slot = &mut self.slots[task as usize];
        self.queues.push(&mut slot.finished, step);
        if slot.stage == TaskState::Waiting {
            slot.stage = TaskState::Runnable;
            self.queues.push(&mut self.runnable, task);
        }
    }

    pub(crate) fn request_of(&self, task: u32) -> u32 {
        self.slots[task as usize].request
    }

    /// Those that are running.
    pub(crate) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.slots.iter().map(|(_, slot)| slot.call)
    }

    pub(crate) fn is_called_out(&self) -> bool {
        self.slots.iter().any(|(_, slot)| slot.stage == TaskState::CalledOut)
    }
}

/// The sole right to use a task, until it is given to [`Engine::end_callout`].
pub(crate) struct Callout {
    task: TaskPointer,
    slot: u32,
}

impl Callout {
    pub(crate) fn calls_caller(&self) -> bool {
        // SAFETY: as in `run`.
        unsafe { self.task.0.as_ref() }.calls_caller()
    }

    pub(crate) fn run(&mut self) -> Result<(), String> {
        // SAFETY: the task's request cannot end, nor the engine use the task, while it is called out.
        let task = unsafe { self.task.0.as_mut() };
        contain_panic(|| task.call_out()).unwrap_or_else(|| Err("the caller's own code panicked".into()))
    }
}

impl Engine {
    /// Starts a task, which is that of the call last [noted](Self::note_call).
    ///
    /// # Safety
    /// Until the request is done, `task` stays where it is and nothing else uses it.
    #[inline]
    pub unsafe fn start_task(&mut self, task: NonNull<dyn Task>) -> RequestId {
        // SAFETY: the caller's promise.
        let (id, slot) = unsafe { self.insert_task(task) };
        if let Some(slot) = slot {
            self.run_task(slot);
            self.set_off_task();
        }
        id
    }

    /// Takes a task that can do nothing until a message comes, on an engine that [is idle](Self::is_idle).
    /// It is advanced at the next turn, unless a wait can first [resume](Task::resume) it to its end.
    ///
    /// # Safety
    /// As for [`start_task`](Self::start_task).
    #[inline(always)]
    pub unsafe fn suspend_task(&mut self, task: NonNull<dyn Task>) -> RequestId {
        let (id, slot);
        // SAFETY: the caller's promise.
        (id, slot) = unsafe { self.insert_task(task) };
        // Only the latest is resumed.
        let tasks = &mut self.requests.tasks;
        if let Some(earlier) = std::mem::replace(&mut tasks.suspended, slot) {
            tasks.queues.push(&mut tasks.runnable, earlier);
        }
        id
    }

    /// The request of a call that has been done at once.
    #[inline]
    pub fn done_task(&mut self) -> RequestId {
        self.requests.insert_ended(MatchKey { context: 0, tag: 0, peer: self.peers.own() }, Owner::Caller, End::Success)
    }

    /// Unsafe as [`start_task`](Self::start_task) is. A task that is refused gets no slot.
    #[inline(always)]
    unsafe fn insert_task(&mut self, task: NonNull<dyn Task>) -> (RequestId, Option<u32>) {
        let key = MatchKey { context: 0, tag: 0, peer: self.peers.own() };
        if !self.accepts(Owner::Caller) {
            return (self.refuse(key.rebuilt(), Owner::Caller), None);
        }
        let id = self.requests.insert((key, 0, Span::EMPTY), Owner::Caller, Receiving::Task, false);
        let slot = TaskSlot {
            task: TaskPointer(task),
            request: id.index,
            call: self.calls.latest(),
            stage: TaskState::Runnable,
            finished: Queue::default(),
        };
        (id, Some(self.requests.tasks.slots.insert(slot) as u32))
    }

    /// Advances the suspended task, if there is one.
    #[inline(always)]
    pub(crate) fn fall_back(&mut self) -> bool {
        self.requests.tasks.suspended.is_some()
            && self.requests.tasks.suspended.take().map(|task| self.run_task(task)).is_some()
    }

    /// Resumes the suspended task, if the engine is idle.
    #[inline(always)]
    pub(crate) fn resume_task(&mut self) -> Result<(), Miss> {
        let task = self.requests.tasks.suspended.filter(|_| self.is_idle()).ok_or(Miss::Unfit)? as usize;
        let TaskSlot { task: mut pointer, request, .. } = self.requests.tasks.slots[task];
        // SAFETY: `suspend_task`'s contract gives the engine the task, and it is not called out.
        unsafe { pointer.0.as_mut() }.resume(self)?;
        self.requests.tasks.suspended = None;
        self.requests.tasks.slots.remove(task);
        self.requests.end(request, End::Success);
        Ok(())
    }

    /// Gives each task that is runnable now one turn.
    #[inline]
    pub(crate) fn run_tasks(&mut self) {
        for _ in 0..self.requests.tasks.runnable.len() {
            if let Some(task) = self.requests.tasks.queues.pop(&mut self.requests.tasks.runnable) {
                self.run_task(task);
            }
        }
    }

    #[inline]
    fn run_task(&mut self, task: u32) {
        let mut pointer = self.requests.tasks.slots[task as usize].task;
        // SAFETY: `start_task`'s contract gives the engine the task, and it is not called out.
        let advance = unsafe { pointer.0.as_mut() }.advance(&mut TaskContext { engine: self, task });
        let slot = &mut self.requests.tasks.slots[task as usize];
        match advance {
            Advance::Waiting if slot.finished.is_empty() => slot.stage = TaskState::Waiting,
            Advance::Waiting | Advance::Busy => {
                self.requests.tasks.queues.push(&mut self.requests.tasks.runnable, task)
            }
            Advance::CallOut => {
                slot.stage = TaskState::CalledOut;
                self.requests.deferred.push(Errand::CallOut(Callout { task: pointer, slot: task }));
            }
            Advance::Done => {
                self.network.iter_mut().for_each(|network| network.end_call(task));
                let request = self.requests.tasks.slots.remove(task as usize).request;
                self.requests.end(request, End::Success);
            }
        }
    }

    pub(crate) fn end_callout(&mut self, callout: Callout, outcome: Result<(), String>) {
        debug_assert!(!self.is_closed(), "closing waits for callouts");
        self.requests.tasks.slots[callout.slot as usize].stage = TaskState::Runnable;
        self.requests.tasks.queues.push(&mut self.requests.tasks.runnable, callout.slot);
        self.requests.activity += 1;
        if let Err(cause) = outcome {
            self.fail(
                FailureKind::Aborted,
                self.peers.own(),
                format!("a collective failed on rank {}: {cause}", self.peers.own()),
            );
        }
    }
}
