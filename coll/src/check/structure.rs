//! The checks that one schedule must pass alone: bounds, the rules of each step, and freedom from races.

use selvedge_fabric::Shape;

use super::ProofError;
use crate::schedule::{Buffer, Range, Schedule, Step};

const TAG_LIMIT: u32 = 1 << 24;

/// The offset and length of each run of `range` in its buffer.
pub(super) fn runs(schedule: &Schedule, range: Range) -> Vec<(usize, usize)> {
    let shape = range.shape.map_or(Shape::contiguous(range.len), |shape| *schedule.shape(shape));
    shape.runs(0, range.len).map(|(offset, len)| (range.offset + offset, len)).collect()
}

/// Checks the schedule of `rank`, whose buffers have the given `lengths`.
pub(super) fn check(rank: usize, ranks: usize, schedule: &Schedule, lengths: [usize; 3]) -> Result<(), ProofError> {
    let mut touches = Vec::new();
    for (index, step) in schedule.steps().iter().enumerate() {
        let mut broken = broken_rule(rank, ranks, schedule, step);
        step.for_each_range(|range, writes| {
            if range.shape.is_some_and(|shape| schedule.shape(shape).len() != range.len) {
                broken = Some("has a range whose length is not its shape's");
            }
            for (start, len) in runs(schedule, range) {
                if start + len > lengths[range.buffer as usize].min(schedule.extent(range.buffer)) {
                    broken = Some("reaches past its buffer");
                } else if writes && range.buffer == Buffer::Send {
                    broken = Some("writes the send buffer");
                }
                touches.push(Touch { buffer: range.buffer, start, end: start + len, step: index, writes });
            }
        });
        if let Some(why) = broken {
            return Err(ProofError::Step { rank, step: index, why });
        }
    }
    find_race(schedule, touches).map_or(Ok(()), |(first, second)| Err(ProofError::Race { rank, first, second }))
}

fn broken_rule(rank: usize, ranks: usize, schedule: &Schedule, step: &Step) -> Option<&'static str> {
    let operand = |from: Range, into: Range| {
        if from.shape.is_some() || into.shape.is_some() {
            Some("computes on a strided range")
        } else {
            (from != into && overlap(schedule, from, into)).then_some("has a result that partly overlaps an operand")
        }
    };
    let message = |peer, tag| {
        if peer == rank || peer >= ranks {
            Some("names no other rank")
        } else {
            (tag >= TAG_LIMIT).then_some("has too large a tag")
        }
    };
    match *step {
        Step::Send { peer, tag, .. } | Step::Recv { peer, tag, .. } | Step::Swap { peer, tag, .. } => {
            message(peer, tag)
        }
        Step::RecvReduce { peer, tag, with, into, .. } => message(peer, tag).or(operand(with, into)),
        Step::Copy { from, into } if from.len != into.len => Some("copies between ranges of different lengths"),
        Step::Copy { from, into } if from.shape.is_some() || into.shape.is_some() => {
            overlap(schedule, from, into).then_some("copies between strided ranges that overlap")
        }
        Step::Reduce { left, right, into, .. } => operand(left, into).or(operand(right, into)),
        Step::Convert { from, into, .. } => operand(from, into),
        Step::Copy { .. } | Step::Join => None,
    }
}

fn overlap(schedule: &Schedule, a: Range, b: Range) -> bool {
    a.buffer == b.buffer && {
        let mut all = [runs(schedule, a), runs(schedule, b)].concat();
        all.sort_unstable();
        all.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0)
    }
}

struct Touch {
    buffer: Buffer,
    start: usize,
    end: usize,
    step: usize,
    writes: bool,
}

/// Two steps that touch one byte, one of them writing, with no path from one to the other.
fn find_race(schedule: &Schedule, mut touches: Vec<Touch>) -> Option<(usize, usize)> {
    let steps = schedule.steps().len();
    let words = steps.div_ceil(64);
    let mut follows = vec![0_u64; steps * words];
    for step in (0..steps).rev() {
        for next in schedule.successors(step).iter().map(|&next| next as usize) {
            follows[step * words + next / 64] |= 1 << (next % 64);
            (0..words).for_each(|word| follows[step * words + word] |= follows[next * words + word]);
        }
    }
    touches.sort_unstable_by_key(|touch| (touch.buffer, touch.start));
    touches.iter().enumerate().find_map(|(index, a)| {
        let meeting = touches[index + 1..].iter().take_while(|b| b.buffer == a.buffer && b.start < a.end);
        meeting
            .filter(|b| (a.writes || b.writes) && a.step != b.step)
            .map(|b| (a.step.min(b.step), a.step.max(b.step)))
            .find(|&(first, second)| follows[first * words + second / 64] & (1 << (second % 64)) == 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Builder;

    #[test]
    fn a_missing_edge_is_a_race_unless_a_longer_path_replaces_it() {
        let (mut builder, mut schedule) = (Builder::default(), Schedule::default());
        builder.recv(1, 0, Range::new(Buffer::Recv, 0, 4));
        builder.push(Step::Join);
        builder.send(1, 0, Range::new(Buffer::Recv, 3, 4));
        builder.finish(&mut schedule).unwrap();
        schedule.link(&[(0, 1), (1, 2)]);
        assert_eq!(check(0, 2, &schedule, [0, 7, 0]), Ok(()));
        schedule.link(&[(0, 1)]);
        assert_eq!(check(0, 2, &schedule, [0, 7, 0]), Err(ProofError::Race { rank: 0, first: 0, second: 2 }));
    }
}
