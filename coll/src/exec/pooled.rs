//! Runs the three phases of an alltoallv by nodes as one task.
//!
//! The later schedules depend on the counts of the node's other ranks. They are kept, and are built again, outside the
//! engine's lock, only when those have changed.

use std::ptr::NonNull;
use std::sync::Arc;

use selvedge_fabric::{Advance, Rank, Region, Task, TaskContext, Worker};

use super::graph::Run;
use super::{CommCore, ExecError};
use crate::call::Call;
use crate::multiphase::ByNodes;
use crate::schedule::Builder;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Pool,
    /// The schedules are being built.
    Between,
    Trade,
    Delivery,
}

/// A task that wraps the [`Run`] of the first phase.
pub(super) struct Pooled {
    state: ByNodes,
    worker: Worker,
    members: Arc<[Rank]>,
    builder: Builder,
    later: [Run; 2],
    phase: Phase,
    first: NonNull<Run>,
    scratch: NonNull<Option<Region>>,
}

// SAFETY: the contract of `wrap` holds whichever thread runs the task.
unsafe impl Send for Pooled {}

impl Pooled {
    /// For a call that has been planned. It takes the memory of an `earlier` one.
    pub(super) fn new(earlier: Option<Box<Self>>, core: &CommCore, call: &Call) -> Box<Self> {
        if let Some(mut pooled) = earlier {
            pooled.state.recount(call);
            return pooled;
        }
        Box::new(Self {
            state: ByNodes::new(core.member(), call),
            worker: core.worker().clone(),
            members: core.members().clone(),
            builder: Builder::default(),
            later: [(); 2].map(|()| Run::new(core.members().clone())),
            phase: Phase::Pool,
            first: NonNull::dangling(),
            scratch: NonNull::dangling(),
        })
    }

    /// Writes this rank's counts, and gives the task that runs `first` and then the later phases.
    ///
    /// # Safety
    /// `first` has the schedule of this call, and is aimed at `scratch`, which holds the control area, and at buffers
    /// that hold all the call's blocks. All are the task's until it is done.
    pub(super) unsafe fn wrap(&mut self, first: &mut Run, scratch: &mut Option<Region>) -> &mut (dyn Task + 'static) {
        (self.first, self.scratch, self.phase) = (NonNull::from(first), NonNull::from(scratch), Phase::Pool);
        let (state, control) = self.control();
        state.write_counts(control);
        self
    }

    pub(super) fn control_bytes(&self) -> usize {
        self.state.control_bytes()
    }

    fn scratch(&mut self) -> &mut Option<Region> {
        // SAFETY: the contract of `wrap`.
        unsafe { self.scratch.as_mut() }
    }

    /// The control area, which is used only between phases.
    fn control(&mut self) -> (&mut ByNodes, &mut [u8]) {
        let (len, start) = (self.state.control_bytes(), self.scratch().as_ref().map(Region::start));
        // SAFETY: the contract of `wrap`; a region is initialised, and no step is in flight.
        (&mut self.state, start.map_or(&mut [], |start| unsafe { std::slice::from_raw_parts_mut(start, len) }))
    }

    /// The scratch that the later phases lack, if any.
    fn lacking_bytes(&mut self) -> Option<usize> {
        let needed = self.later[0].schedule.scratch_bytes().max(self.later[1].schedule.scratch_bytes());
        Some(needed).filter(|&needed| needed > self.scratch().as_ref().map_or(0, Region::len_bytes))
    }

    fn rebuild(&mut self) -> Result<(), ExecError> {
        let (state, control) = self.control();
        state.read_counts(control);
        for (last, run) in [false, true].into_iter().zip(&mut self.later) {
            self.state.list(last, &mut self.builder)?;
            self.builder.finish(&mut run.schedule)?;
            run.reserve(run.schedule.steps().len());
        }
        if let Some(needed) = self.lacking_bytes() {
            // With room to spare, so that counts which creep up do not map and register memory every time.
            *self.scratch() = None;
            *self.scratch() =
                Some(Region::zeroed(&self.worker, (needed + needed / 4).max(self.state.control_bytes()), false)?);
        }
        Ok(())
    }

    fn begin_trade(&mut self) {
        let (state, control) = self.control();
        state.write_digests(control);
        let scratch = self.scratch().as_ref().map_or(std::ptr::null_mut(), Region::start);
        // SAFETY: the contract of `wrap`. The schedules touch only the call's blocks, and no scratch is lacking.
        self.later.iter_mut().for_each(|run| unsafe { run.follow(self.first.as_ref(), scratch) });
        self.phase = Phase::Trade;
    }
}

impl Task for Pooled {
    fn advance(&mut self, context: &mut TaskContext<'_>) -> Advance {
        loop {
            let advance = match self.phase {
                // SAFETY: the contract of `wrap`.
                Phase::Pool => unsafe { self.first.as_mut() }.advance(context),
                Phase::Between => return Advance::CallOut,
                Phase::Trade => self.later[0].advance(context),
                Phase::Delivery => return self.later[1].advance(context),
            };
            if advance != Advance::Done {
                return advance;
            }
            let (phase, (state, control)) = (self.phase, self.control());
            if phase == Phase::Pool {
                match state.is_unchanged(control) && self.lacking_bytes().is_none() {
                    true => self.begin_trade(),
                    false => self.phase = Phase::Between,
                }
            } else if let Some(agent) = state.disagreeing_agent(control) {
                let how = "in an alltoallv, ranks of its node sent other lengths than ranks of this one expected \
                           (the algorithm `linear` names the two)";
                context.disagree(self.members[agent], format_args!("{how}"));
                return Advance::Waiting;
            } else {
                self.phase = Phase::Delivery;
            }
        }
    }

    fn call_out(&mut self) -> Result<(), String> {
        self.rebuild().map(|()| self.begin_trade()).map_err(|error| error.to_string())
    }

    fn calls_caller(&self) -> bool {
        false
    }
}
