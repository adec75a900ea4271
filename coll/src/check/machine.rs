//! Runs all ranks' schedules together, moving a message only once both of its ends have started.

use hashbrown::{HashMap, HashSet};

use super::ProofError;
use super::structure::{self, runs};
use crate::schedule::{Buffer, Form, Forms, Range, Schedule, Step};

/// One rank's buffers, with a `T` for each byte.
#[derive(Clone, Debug, Default)]
pub struct RankMemory<T> {
    /// [`Buffer::Send`].
    pub send: Vec<T>,
    /// [`Buffer::Recv`].
    pub recv: Vec<T>,
    /// [`Buffer::Scratch`].
    pub scratch: Vec<T>,
}

impl<T: Copy> RankMemory<T> {
    fn buffer(&mut self, buffer: Buffer) -> &mut [T] {
        match buffer {
            Buffer::Send => &mut self.send,
            Buffer::Recv => &mut self.recv,
            Buffer::Scratch => &mut self.scratch,
        }
    }
}

/// Why a step cannot be carried out, worded to follow "the step".
pub(super) type StepResult<T> = Result<T, &'static str>;

/// What reductions and conversions do to cells of type `T`.
pub(super) trait CellArithmetic<T> {
    /// Whether operands may be reduced as they arrive.
    fn fused(&self) -> bool;
    fn reduce(&mut self, left: &[T], right: &[T], forms: Forms) -> StepResult<Vec<T>>;
    fn convert(&mut self, from: &[T], from_form: Form, into_form: Form, divisor: u32) -> StepResult<Vec<T>>;
}

/// Refuses to compute.
pub(super) struct NoArithmetic;

pub(super) const NO_REDUCTION: &str = "computes in a call that has no reduction";

impl<T> CellArithmetic<T> for NoArithmetic {
    fn fused(&self) -> bool {
        false
    }

    fn reduce(&mut self, _: &[T], _: &[T], _: Forms) -> StepResult<Vec<T>> {
        Err(NO_REDUCTION)
    }

    fn convert(&mut self, _: &[T], _: Form, _: Form, _: u32) -> StepResult<Vec<T>> {
        Err(NO_REDUCTION)
    }
}

/// A rank and one of its steps.
type Place = (usize, usize);

/// A step that has ended, and the other end of its message if it has one.
pub(super) struct EndedStep {
    place: Place,
    partner: Option<Place>,
}

/// Checks and runs the schedules. Returns the steps in the order they ended, a send before its receive.
pub(super) fn run<T: Copy>(
    schedules: &[Schedule],
    memories: &mut [RankMemory<T>],
    arithmetic: &mut impl CellArithmetic<T>,
) -> Result<Vec<EndedStep>, ProofError> {
    for (rank, (schedule, memory)) in schedules.iter().zip(&*memories).enumerate() {
        structure::check(
            rank,
            schedules.len(),
            schedule,
            [memory.send.len(), memory.recv.len(), memory.scratch.len()],
        )?;
    }
    let partners = match_messages(schedules)?;
    let mut waits: Vec<Vec<u32>> = schedules.iter().map(|schedule| schedule.waits_for().to_vec()).collect();
    let mut ready: Vec<Place> = places(schedules).filter(|&(rank, step)| waits[rank][step] == 0).collect();
    let mut started = HashSet::new();
    let mut ended = Vec::new();
    let mut machine = Interpreter { schedules, memories, arithmetic };
    while let Some(place) = ready.pop() {
        let blame = |(rank, step): Place| move |why| ProofError::Step { rank, step, why };
        let before = ended.len();
        match partners.get(&place) {
            None => {
                machine.work(place).map_err(blame(place))?;
                ended.push(EndedStep { place, partner: None });
            }
            Some(&partner) if started.remove(&partner) => {
                let sends = matches!(schedules[place.0].steps()[place.1], Step::Send { .. });
                let (sender, receiver) = if sends { (place, partner) } else { (partner, place) };
                let (forth, back) = (machine.outgoing(sender), machine.outgoing(receiver));
                machine.deliver(receiver, &forth).map_err(blame(receiver))?;
                machine.deliver(sender, &back).map_err(blame(sender))?;
                ended.push(EndedStep { place: sender, partner: Some(receiver) });
                ended.push(EndedStep { place: receiver, partner: Some(sender) });
            }
            Some(_) => drop(started.insert(place)),
        }
        for &EndedStep { place: (rank, step), .. } in &ended[before..] {
            for &next in schedules[rank].successors(step) {
                waits[rank][next as usize] -= 1;
                if waits[rank][next as usize] == 0 {
                    ready.push((rank, next as usize));
                }
            }
        }
    }
    started.into_iter().min().map_or(Ok(ended), |(rank, step)| Err(ProofError::Deadlock { rank, step }))
}

fn places(schedules: &[Schedule]) -> impl Iterator<Item = Place> {
    schedules.iter().enumerate().flat_map(|(rank, schedule)| (0..schedule.steps().len()).map(move |step| (rank, step)))
}

/// The other end of every message.
fn match_messages(schedules: &[Schedule]) -> Result<HashMap<Place, Place>, ProofError> {
    let ends = |(rank, step): Place| match schedules[rank].steps()[step] {
        Step::Send { peer, tag, .. } => Some((peer, tag, [true, false])),
        Step::Recv { peer, tag, .. } | Step::RecvReduce { peer, tag, .. } => Some((peer, tag, [false, true])),
        Step::Swap { peer, tag, .. } => Some((peer, tag, [true, true])),
        _ => None,
    };
    let messages = || places(schedules).filter_map(|place| Some((place, ends(place)?)));
    let mut known = HashMap::new();
    for ((rank, step), (peer, tag, [sends, receives])) in messages() {
        for (outgoing, used) in [(true, sends), (false, receives)] {
            if used && known.insert((rank, peer, tag, outgoing), (step, [receives, sends])).is_some() {
                return Err(ProofError::Step { rank, step, why: "uses a tag twice" });
            }
        }
    }
    messages()
        .map(|((rank, step), (peer, tag, kind))| match known.get(&(peer, rank, tag, !kind[0])) {
            Some(&(partner, wanted)) if wanted == kind => Ok(((rank, step), (peer, partner))),
            _ => Err(ProofError::Step { rank, step, why: "has no partner on its peer" }),
        })
        .collect()
}

struct Interpreter<'a, T, A> {
    schedules: &'a [Schedule],
    memories: &'a mut [RankMemory<T>],
    arithmetic: &'a mut A,
}

impl<T: Copy, A: CellArithmetic<T>> Interpreter<'_, T, A> {
    fn read(&mut self, rank: usize, range: Range) -> Vec<T> {
        let buffer = self.memories[rank].buffer(range.buffer);
        let mut cells = Vec::with_capacity(range.len);
        for (start, len) in runs(&self.schedules[rank], range) {
            cells.extend_from_slice(&buffer[start..start + len]);
        }
        cells
    }

    fn write(&mut self, rank: usize, range: Range, mut cells: &[T]) -> StepResult<()> {
        if cells.len() != range.len {
            return Err("is given more or fewer bytes than its range holds");
        }
        let buffer = self.memories[rank].buffer(range.buffer);
        for (start, len) in runs(&self.schedules[rank], range) {
            buffer[start..start + len].copy_from_slice(&cells[..len]);
            cells = &cells[len..];
        }
        Ok(())
    }

    fn outgoing(&mut self, (rank, step): Place) -> Vec<T> {
        match self.schedules[rank].steps()[step] {
            Step::Send { from, .. } | Step::Swap { range: from, .. } => self.read(rank, from),
            _ => Vec::new(),
        }
    }

    fn deliver(&mut self, (rank, step): Place, incoming: &[T]) -> StepResult<()> {
        match self.schedules[rank].steps()[step] {
            Step::Recv { into, .. } | Step::Swap { range: into, .. } => self.write(rank, into, incoming),
            Step::RecvReduce { .. } if !self.arithmetic.fused() => Err("reduces on arrival, which the call forbids"),
            Step::RecvReduce { with, into, forms, incoming_left, .. } => {
                let own = self.read(rank, with);
                let (left, right) = if incoming_left { (incoming, &own[..]) } else { (&own[..], incoming) };
                let result = self.arithmetic.reduce(left, right, forms)?;
                self.write(rank, into, &result)
            }
            _ => Ok(()),
        }
    }

    fn work(&mut self, (rank, step): Place) -> StepResult<()> {
        let (into, result) = match self.schedules[rank].steps()[step] {
            Step::Copy { from, into } => (into, self.read(rank, from)),
            Step::Reduce { left, right, into, forms } => {
                let (left, right) = (self.read(rank, left), self.read(rank, right));
                (into, self.arithmetic.reduce(&left, &right, forms)?)
            }
            Step::Convert { from, from_form, into, into_form, divisor } => {
                let from = self.read(rank, from);
                (into, self.arithmetic.convert(&from, from_form, into_form, divisor)?)
            }
            _ => return Ok(()),
        };
        self.write(rank, into, &result)
    }
}

/// Fails unless every rank hears from every other before it ends. A send may end at once, so it teaches nothing.
pub(super) fn require_barrier(schedules: &[Schedule], order: &[EndedStep]) -> Result<(), ProofError> {
    let ranks = schedules.len();
    let itself = |rank| (0..ranks).map(|other| other == rank).collect::<Vec<bool>>();
    let learn = |into: &mut Vec<bool>, from: &[bool]| into.iter_mut().zip(from).for_each(|(a, b)| *a |= b);
    let mut at_start: HashMap<Place, _> = places(schedules).map(|place| (place, itself(place.0))).collect();
    let mut at_end: Vec<_> = (0..ranks).map(itself).collect();
    for &EndedStep { place: (rank, step), partner } in order {
        let mut heard = at_start[&(rank, step)].clone();
        if let Some(partner) = partner.filter(|_| !matches!(schedules[rank].steps()[step], Step::Send { .. })) {
            learn(&mut heard, &at_start[&partner]);
        }
        learn(&mut at_end[rank], &heard);
        for &next in schedules[rank].successors(step) {
            at_start.entry((rank, next as usize)).and_modify(|known| learn(known, &heard));
        }
    }
    let deaf = at_end.iter().enumerate().find_map(|(rank, heard)| Some((rank, heard.iter().position(|heard| !heard)?)));
    deaf.map_or(Ok(()), |(rank, late)| Err(ProofError::Barrier { rank, late }))
}
