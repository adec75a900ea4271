//! Runs a multi-phase collective as one task. Each schedule is built outside the engine's lock.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use selvedge_fabric::{Advance, CallId, Region, RequestId, Task, TaskContext, Worker};

use super::graph::Run;
use super::local::Bases;
use super::signature::sign_multiphase;
use super::{Buffers, CommCore, ExecError};
use crate::multiphase::{Multiphase, Next, Participant};
use crate::schedule::{Buffer, Builder};
use crate::select::PlanError;

/// Mapping and registering this little scratch would take longer than the exchange.
const HEAP_SCRATCH_BYTES: usize = 64 << 10;

enum Scratch {
    Heap(Vec<u8>),
    Registered(Region),
}

/// A collective's scratch, and its first byte.
struct Workspace(Scratch, *mut u8);

// SAFETY: the pointer is into memory that it owns, which one `PreparedMultiphase` at a time uses.
unsafe impl Send for Workspace {}
// SAFETY: as above.
unsafe impl Sync for Workspace {}

impl Workspace {
    fn new(worker: &Worker, len: usize) -> Result<Self, ExecError> {
        let mut scratch = match len {
            ..=HEAP_SCRATCH_BYTES => Scratch::Heap(vec![0; len]),
            _ => Scratch::Registered(Region::zeroed(worker, len, false)?),
        };
        let start = match &mut scratch {
            Scratch::Heap(bytes) => bytes.as_mut_ptr(),
            Scratch::Registered(region) => region.start(),
        };
        Ok(Self(scratch, start))
    }

    fn len_bytes(&self) -> usize {
        match &self.0 {
            Scratch::Heap(bytes) => bytes.len(),
            Scratch::Registered(region) => region.len_bytes(),
        }
    }
}

/// Numbers the collectives of one call or of one plan, and keeps their scratch from each to the next.
pub struct MultiphaseCounter {
    context: u64,
    /// Of the latest collective.
    number: u64,
    workspace: Option<Arc<Workspace>>,
}

impl MultiphaseCounter {
    /// For one collective, which is the communicator's next call.
    pub fn once(core: &CommCore) -> Self {
        Self { context: core.context() | 1, number: core.next_number() - 1, workspace: None }
    }

    /// For any number. Making it is the communicator's next call.
    pub fn planned(core: &CommCore) -> Self {
        Self { context: core.new_context() | 1, number: 0, workspace: None }
    }

    /// Gives the collective that `make` gives its number and its scratch. A refusal uses up the number too.
    pub fn prepare<S: Multiphase + 'static>(
        &mut self,
        core: &CommCore,
        make: impl FnOnce(Participant, &mut Builder) -> Result<S, ExecError>,
    ) -> Result<PreparedMultiphase, ExecError> {
        self.number += 1;
        self.prepare_numbered(core, make).inspect_err(|_| core.worker().lock().note_refusal(self.context, self.number))
    }

    fn prepare_numbered<S: Multiphase + 'static>(
        &mut self,
        core: &CommCore,
        make: impl FnOnce(Participant, &mut Builder) -> Result<S, ExecError>,
    ) -> Result<PreparedMultiphase, ExecError> {
        let mut builder = Builder::default();
        let collective = Box::new(make(core.member(), &mut builder)?);
        let needed = collective.scratch_bytes();
        // An abandoned start holds on to its scratch until the engine gets round to dropping it.
        let kept = self.workspace.take().filter(|kept| Arc::strong_count(kept) == 1 && kept.len_bytes() >= needed);
        fence(Ordering::Acquire);
        let workspace = kept.map_or_else(|| Workspace::new(core.worker(), needed).map(Arc::new), Ok)?;
        self.workspace = Some(workspace.clone());
        let mut run = Run::new(core.members().clone());
        run.signature = sign_multiphase(collective.kind(), core.salt());
        let phases = Phases {
            run,
            collective,
            builder,
            worker: core.worker().clone(),
            workspace,
            identity: (self.context, self.number),
            buffers: Buffers { send: &[], recv: &mut [] },
            next: Ok(Next::Done),
            between: false,
        };
        Ok(PreparedMultiphase(NonNull::from(Box::leak(Box::new(phases)))))
    }
}

struct Phases {
    run: Run,
    collective: Box<dyn Multiphase>,
    builder: Builder,
    worker: Worker,
    workspace: Arc<Workspace>,
    /// The context and the call's number.
    identity: (u64, u64),
    buffers: Buffers,
    /// The collective's latest answer.
    next: Result<Next, PlanError>,
    /// The latest schedule has ended.
    between: bool,
}

// SAFETY: the contract of `start` holds whichever thread runs the task.
unsafe impl Send for Phases {}

impl Phases {
    fn ask(&mut self) -> Result<(), ExecError> {
        let control_bytes = self.collective.control_bytes();
        assert!(control_bytes <= self.workspace.len_bytes());
        // SAFETY: the bytes are initialised, and no step is in flight.
        let control = unsafe { std::slice::from_raw_parts_mut(self.workspace.1, control_bytes) };
        self.next = self.collective.next(control, &mut self.builder, &mut self.run.schedule);
        if self.next == Ok(Next::Run) {
            if self.run.schedule.scratch_bytes() > self.workspace.len_bytes() {
                let larger = Workspace::new(&self.worker, self.run.schedule.scratch_bytes())?;
                // SAFETY: both are this collective's own, and no step is in flight.
                unsafe { larger.1.copy_from_nonoverlapping(self.workspace.1, self.workspace.len_bytes()) };
                self.workspace = Arc::new(larger);
            }
            let Buffers { send, recv } = self.buffers;
            let fits = |buffer, len_bytes| self.run.schedule.extent(buffer) <= len_bytes;
            assert!(
                fits(Buffer::Send, send.len()) && fits(Buffer::Recv, recv.len()),
                "a collective stays within its buffers"
            );
            self.run.reserve(self.run.schedule.steps().len());
            // SAFETY: the contract of `start`, and the extents fit.
            self.run.aim(self.identity.0, self.identity.1, unsafe {
                Bases::new(send.cast(), recv.cast(), self.workspace.1)
            });
        }
        Ok(())
    }
}

impl Task for Phases {
    fn advance(&mut self, context: &mut TaskContext<'_>) -> Advance {
        if self.next != Ok(Next::Run) {
            return Advance::Done;
        }
        let advance = self.run.advance(context);
        self.between = advance == Advance::Done;
        if self.between { Advance::CallOut } else { advance }
    }

    fn call_out(&mut self) -> Result<(), String> {
        if !self.between {
            return self.run.call_out();
        }
        self.ask().map_err(|error| error.to_string())
    }

    fn calls_caller(&self) -> bool {
        !self.between
    }
}

/// A collective that can be started. It keeps its address when moved, since the engine points to it while it runs.
pub struct PreparedMultiphase(NonNull<Phases>);

// SAFETY: it owns its phases as a box would, and they are `Send`.
unsafe impl Send for PreparedMultiphase {}
// SAFETY: a shared reference gives nothing.
unsafe impl Sync for PreparedMultiphase {}

impl PreparedMultiphase {
    fn phases(&mut self) -> &mut Phases {
        // SAFETY: the phases are this value's, and `start` forbids using it while the engine does.
        unsafe { self.0.as_mut() }
    }

    /// Starts it, or after a [`Next::Pause`] goes on, on the engine of its communicator.
    ///
    /// # Safety
    /// As for [`Prepared::start`](super::Prepared::start).
    pub unsafe fn start(&mut self, worker: &Worker, Buffers { send, recv }: Buffers) -> RequestId {
        let phases = self.phases();
        if let Ok(Next::Pause { .. }) = phases.next {
            phases.collective.resume(recv.len());
        }
        phases.buffers = Buffers { send, recv };
        phases.ask().expect("the phases that a start begins with fit the scratch that was asked for");
        let ((context, number), mut engine) = (phases.identity, worker.lock());
        engine.note_call(CallId { context, number, signature: phases.run.signature, resumable: true });
        // SAFETY: the phases are on the heap, and the caller leaves them alone until the operation is done.
        unsafe { engine.start_task(self.0) }
    }

    /// Where the collective stands, once the operation has succeeded.
    pub fn outcome(&mut self) -> Result<Next, ExecError> {
        Ok(self.phases().next.clone()?)
    }

    /// The counts that came from each rank, once the collective is done.
    pub fn received_counts(&mut self) -> &[usize] {
        self.phases().collective.received_counts()
    }
}

impl Drop for PreparedMultiphase {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and `start` forbids dropping this while the engine uses it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
