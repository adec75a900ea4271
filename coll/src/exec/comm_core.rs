//! A communicator as the executor sees it: its members, its layout, and the count and cache of its calls.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use selvedge_fabric::{CallId, Rank, Region, Worker};
use selvedge_topo::Layout;

use super::cache::Cache;
use super::fit::needed_bytes;
use super::pooled::Pooled;
use super::prepared::{Parts, UNPLANNED};
use super::signature::{describe_signature, salt_of, sign};
use super::template::{Template, TemplateKind};
use super::{Buffers, ExecError, Prepared};
use crate::call::Call;
use crate::multiphase::{ByNodes, Participant};
use crate::reduction::Reduction;
use crate::schedule::{Buffer, Builder};
use crate::select::{PlanError, Settings, plan};

/// Scratch up to this size is kept for the next call.
const KEPT_SCRATCH_BYTES: usize = 256 << 20;

/// After this, a communicator's algorithm or its caller's blocks are taken not to suit a template.
const MOST_MISSED: u8 = 4;

#[derive(Default)]
struct Calls {
    /// How many have been made. Every rank counts alike, refused calls included.
    count: u64,
    builder: Builder,
    cache: Cache,
    /// By kind, how often in a row a template was planned in vain.
    templates_missed: [u8; 2],
    scratch: Option<Region>,
}

fn mix(x: u64) -> u64 {
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// Ranks that make collective calls together.
pub struct CommCore {
    worker: Worker,
    /// Even. Users' messages go under it, and collectives' under the next number.
    context: u64,
    rank: usize,
    members: Arc<[Rank]>,
    layout: Arc<Layout>,
    settings: Settings,
    /// A digest of the settings, for signatures.
    salt: u64,
    calls: Mutex<Calls>,
    /// How many contexts each list of ranks, known by its digest, has been given.
    lists: Mutex<HashMap<u64, u64>>,
}

impl CommCore {
    /// The communicator in which this process is `rank`. `members` are the job's ranks, placed as `layout` says.
    /// `context` is 0 for the whole job, and otherwise comes from [`new_context`](Self::new_context).
    pub fn new(
        worker: Worker,
        context: u64,
        rank: usize,
        members: Arc<[Rank]>,
        layout: impl Into<Arc<Layout>>,
        mut settings: Settings,
    ) -> Self {
        let layout: Arc<Layout> = layout.into();
        settings.whole_node = layout.node_count() == 1 && worker.lock().board_seats() == members.len();
        let salt = salt_of(&settings);
        worker.lock().note_members(context, &members);
        Self {
            worker,
            context,
            rank,
            members,
            layout,
            settings,
            salt,
            calls: Mutex::default(),
            lists: Mutex::default(),
        }
    }

    /// The same ranks under another context.
    pub fn duplicate(&self, context: u64, settings: Settings) -> Self {
        Self::new(self.worker.clone(), context, self.rank, self.members.clone(), self.layout.clone(), settings)
    }

    /// The communicator of these distinct `ranks` of this one, if this process is among them.
    pub fn subgroup(&self, context: u64, ranks: &[usize]) -> Option<Self> {
        let rank = ranks.iter().position(|&rank| rank == self.rank)?;
        let members = ranks.iter().map(|&rank| self.members[rank]).collect();
        let layout = self.layout.subset(ranks.iter().copied());
        Some(Self::new(self.worker.clone(), context, rank, members, layout, self.settings.clone()))
    }

    /// The engine.
    #[inline]
    pub fn worker(&self) -> &Worker {
        &self.worker
    }

    /// What users' messages in this communicator are matched under.
    #[inline]
    pub fn context(&self) -> u64 {
        self.context
    }

    /// This process's rank in the communicator.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The job's rank for each of the communicator's.
    #[inline]
    pub fn members(&self) -> &Arc<[Rank]> {
        &self.members
    }

    /// Where the members run.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// What selection goes by.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Uses up the number of a call that was refused before it got here.
    pub fn skip(&self) {
        self.next_number();
    }

    pub(super) fn next_number(&self) -> u64 {
        let mut calls = self.calls.lock();
        calls.count += 1;
        calls.count
    }

    pub(super) fn salt(&self) -> u64 {
        self.salt
    }

    pub(super) fn member(&self) -> Participant {
        Participant { rank: self.rank, layout: self.layout.clone(), settings: self.settings.clone() }
    }

    /// A context that all ranks arrive at without talking. It counts as a collective call.
    ///
    /// It is a 63-bit digest of this context and the call's number, so two of a million live ones are the same
    /// in one job of ten million.
    pub fn new_context(&self) -> u64 {
        self.context_of_call(self.next_number())
    }

    fn context_of_call(&self, number: u64) -> u64 {
        mix(mix(!self.context) ^ number) & !1
    }

    /// Lets the peers find out that the latest call was refused here, and that a plan it was to make will never start.
    #[cold]
    pub fn note_refusal(&self) {
        let number = self.calls.lock().count;
        let mut engine = self.worker.lock();
        engine.note_refusal(self.context | 1, number);
        engine.note_refusal(self.context_of_call(number) | 1, u64::MAX);
    }

    /// A [new context](Self::new_context) for a call that sends its own messages under it. A peer that makes any other
    /// call finds out that this rank takes no part in that.
    pub fn context_for_own_messages(&self) -> u64 {
        let number = self.next_number();
        self.worker.lock().note_call(CallId::refused(self.context | 1, number));
        self.context_of_call(number)
    }

    /// A new context that `ranks` arrive at without talking, and without the communicator's other ranks.
    pub fn context_among(&self, ranks: &[usize]) -> u64 {
        let list = ranks.iter().fold(mix(self.context ^ 1), |list, &rank| mix(list ^ !(rank as u64)));
        mix(list ^ *self.lists.lock().entry(list).and_modify(|count| *count += 1).or_insert(1)) & !1
    }

    /// Overwrites the schedule of `parts`. On failure it is unchanged.
    fn build(
        &self,
        builder: &mut Builder,
        parts: &mut Parts,
        call: &Call,
        reduction: Option<&Reduction>,
    ) -> Result<(), ExecError> {
        assert_eq!(call.reduction(), reduction.map(Reduction::traits), "a call describes its own reduction");
        let schedule = &mut parts.run.schedule;
        let algorithm = plan(call, self.rank, &self.layout, &self.settings, builder, schedule)?;
        let (send, recv) = needed_bytes(call, self.rank, self.members.len());
        parts.needed = (send.max(schedule.extent(Buffer::Send)), recv.max(schedule.extent(Buffer::Recv)));
        let steps = schedule.room();
        parts.run.inline.reserve(steps);
        parts.lengths.set(call, algorithm, &self.members);
        parts.pooled = ByNodes::follows(algorithm).then(|| Pooled::new(parts.pooled.take(), self, call));
        let is_wrapped = parts.lengths.are_carried() || parts.pooled.is_some();
        if reduction.is_none_or(|reduction| reduction.traits().fused) && !is_wrapped {
            parts.run.inline.plan(schedule, &self.members, &self.worker.lock());
        }
        parts.run.reserve(steps);
        parts.run.reduction = None;
        parts.run.signature = sign(call, algorithm, reduction, self.salt);
        if tracing::level_filters::LevelFilter::current() >= tracing::Level::DEBUG {
            self.worker.lock().log(format_args!("planned {}", describe_signature(parts.run.signature)));
        }
        Ok(())
    }

    /// Gives `parts` the scratch that its schedule needs, from `spare` if that will do.
    fn supply(&self, parts: &mut Parts, spare: &mut Option<Region>) -> Result<(), ExecError> {
        let needed =
            parts.run.schedule.scratch_bytes().max(parts.pooled.as_ref().map_or(0, |pooled| pooled.control_bytes()));
        if needed > parts.scratch.as_ref().map_or(0, Region::len_bytes) {
            // Whatever is too small goes first, so that both are never held at once.
            parts.scratch = spare.take().filter(|spare| spare.len_bytes() >= needed);
            if parts.scratch.is_none() {
                parts.scratch = Some(Region::zeroed(&self.worker, needed, false)?);
            }
        }
        Ok(())
    }

    /// Finds or builds the cache's entry for a call, and puts it last.
    #[inline(never)]
    fn make_latest(&self, calls: &mut Calls, call: &Call, reduction: Option<&Reduction>) -> Result<(), ExecError> {
        let prepared = self.find(calls, call, reduction)?;
        calls.cache.put(prepared);
        Ok(())
    }

    fn find(&self, calls: &mut Calls, call: &Call, reduction: Option<&Reduction>) -> Result<Prepared, ExecError> {
        let (entry, hit) = calls.cache.take(call, reduction);
        let mut prepared = entry.unwrap_or_else(|| Prepared::new(self.members.clone()));
        if !hit && !self.build_template(calls, prepared.parts(), call) {
            self.build(&mut calls.builder, prepared.parts(), call, reduction)?;
            prepared.parts().set_key(call, reduction, None);
        }
        Ok(prepared)
    }

    /// Makes `parts` a template that serves `call`, if there can be one.
    fn build_template(&self, calls: &mut Calls, parts: &mut Parts, call: &Call) -> bool {
        let Some(kind) = TemplateKind::of(call).filter(|&kind| calls.templates_missed[kind as usize] < MOST_MISSED)
        else {
            return false;
        };
        let ones = vec![1; self.members.len()];
        let built = self
            .build(&mut calls.builder, parts, &kind.call(&ones), None)
            .ok()
            .filter(|()| parts.pooled.is_none())
            .and_then(|()| {
                let engine = self.worker.lock();
                let inline_bytes = self.members.iter().filter_map(|&peer| engine.inline_bytes(peer)).min().unwrap_or(0);
                Template::new(kind, &parts.run.schedule, [self.rank, ones.len()], inline_bytes)
            });
        let serves = built.is_some() && (parts.set_key(call, None, built), parts.serves(call, None)).1;
        calls.templates_missed[kind as usize] = if serves { 0 } else { calls.templates_missed[kind as usize] + 1 };
        serves
    }

    /// Makes an entry of the cache the communicator's `count`th call, with all that it needs to run.
    #[inline(always)]
    fn number(
        &self,
        parts: &mut Parts,
        (count, spare): (u64, &mut Option<Region>),
        reduction: Option<&Reduction>,
    ) -> Result<(), ExecError> {
        if parts.run.schedule.scratch_bytes() > 0 || parts.pooled.is_some() {
            self.supply(parts, spare)?;
        }
        (parts.context, parts.number) = (self.context | 1, count - 1);
        // A built-in one is part of the entry's key, and stays with it.
        if let Some(reduction) = reduction.filter(|_| parts.run.reduction.is_none()) {
            parts.run.reduction = Some(reduction.clone());
        }
        Ok(())
    }

    /// Takes from an entry that has run what the cache must not keep: its scratch, and the caller's own operation.
    #[inline(always)]
    fn strip(parts: &mut Parts, spare: &mut Option<Region>) {
        parts.run.reduction.take_if(|reduction| !reduction.traits().fused);
        if parts.scratch.is_some() {
            let worth_keeping = spare.as_ref().map_or(0, Region::len_bytes)..=KEPT_SCRATCH_BYTES;
            if let Some(scratch) = parts.scratch.take().filter(|scratch| worth_keeping.contains(&scratch.len_bytes())) {
                *spare = Some(scratch);
            }
        }
    }

    /// Makes a blocking call.
    ///
    /// # Safety
    /// The buffers are as [`Prepared::start`] requires, until this returns.
    #[inline(never)]
    pub unsafe fn run(&self, call: &Call, reduction: Option<&Reduction>, buffers: Buffers) -> Result<(), ExecError> {
        let calls = &mut *self.calls.lock();
        calls.count += 1;
        if !calls.cache.is_latest(call, reduction) {
            self.make_latest(calls, call, reduction)?;
        }
        let prepared = calls.cache.latest();
        self.number(prepared.parts(), (calls.count, &mut calls.scratch), reduction)?;
        // SAFETY: the caller's promise.
        let outcome = unsafe { prepared.run(&mut self.worker.lock(), buffers) };
        Self::strip(prepared.parts(), &mut calls.scratch);
        outcome
    }

    /// Numbers a call, to be started once.
    pub fn prepare(&self, call: &Call, reduction: Option<&Reduction>) -> Result<Prepared, ExecError> {
        let calls = &mut *self.calls.lock();
        calls.count += 1;
        let mut prepared = self.find(calls, call, reduction)?;
        self.number(prepared.parts(), (calls.count, &mut calls.scratch), reduction)?;
        Ok(prepared)
    }

    /// The same, with the steps that `extend` adds to the call's own. It is told whether those are only a first phase.
    /// The result must not be cached.
    pub(super) fn prepare_extended<R>(
        &self,
        call: &Call,
        extend: impl FnOnce(&mut Builder, bool) -> Result<R, PlanError>,
    ) -> Result<(Prepared, R), ExecError> {
        let (calls, mut prepared) = (&mut *self.calls.lock(), Prepared::new(self.members.clone()));
        calls.count += 1;
        let parts = prepared.parts();
        self.build(&mut calls.builder, parts, call, None)?;
        let extension = extend(&mut calls.builder, parts.pooled.is_some())?;
        calls.builder.finish(&mut parts.run.schedule)?;
        parts.run.inline.steps.clear();
        self.supply(parts, &mut calls.scratch)?;
        (parts.context, parts.number) = (self.context | 1, calls.count - 1);
        Ok((prepared, extension))
    }

    /// Keeps the scratch of `prepared`, which is not running, for the next call.
    pub(super) fn recycle_scratch(&self, prepared: &mut Prepared) {
        if let Some(mut calls) = self.calls.try_lock() {
            Self::strip(prepared.parts(), &mut calls.scratch);
        }
    }

    /// Keeps what [`prepare`](Self::prepare) gave, which is not running, for the next call of its shape.
    pub fn recycle(&self, mut prepared: Prepared) {
        // Another thread may be in a blocking call that waits for this one.
        if let Some(mut calls) = self.calls.try_lock() {
            Self::strip(prepared.parts(), &mut calls.scratch);
            calls.cache.put(prepared);
        }
    }

    /// Numbers a call, to be started any number of times without allocating. It counts its own starts.
    pub fn plan(&self, call: &Call, reduction: Option<&Reduction>) -> Result<Prepared, ExecError> {
        let mut prepared = Prepared::new(self.members.clone());
        prepared.parts().context = self.new_context() | 1;
        self.replan(&mut prepared, call, reduction)?;
        Ok(prepared)
    }

    /// Gives a plan of this communicator, which is not running, new arguments. It keeps its arrays and its scratch where
    /// they are large enough. If this fails, the plan must be given new ones before it starts again.
    pub fn replan(&self, prepared: &mut Prepared, call: &Call, reduction: Option<&Reduction>) -> Result<(), ExecError> {
        let parts = prepared.parts();
        let mut builder = parts.builder.take().unwrap_or_default();
        let built = self.build(&mut builder, parts, call, reduction);
        parts.builder = matches!(call, Call::Alltoallv { .. }).then_some(builder);
        if let Err(error) = built.and_then(|()| self.supply(parts, &mut None)) {
            parts.needed = UNPLANNED;
            return Err(error);
        }
        (parts.run.reduction, parts.room) = (reduction.cloned(), None);
        parts.room = Some(self.worker.stand_by(parts.run.schedule.room() + 1));
        Ok(())
    }
}
