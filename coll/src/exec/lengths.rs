//! Writes and checks the lengths that a padded alltoallv carries in front of its blocks.
//!
//! Its messages are equally long whatever the counts, so the engine cannot tell that two ranks disagree on one.

use std::ptr::NonNull;

use selvedge_fabric::{Advance, Rank, Task, TaskContext};

use super::graph::Run;
use crate::algorithms::alltoallv::{Length, padded_slot_bytes};
use crate::call::Call;
use crate::select::AlgorithmId;

struct PeerLengths {
    member: Rank,
    sent: Length,
    expected: Length,
}

/// A task that wraps a [`Run`] whose scratch starts with a slot for each peer, and then a slot from each.
pub(super) struct Lengths {
    /// Empty unless the schedule is padded.
    peers: Vec<PeerLengths>,
    slot_bytes: usize,
    run: NonNull<Run>,
    scratch: *mut u8,
}

// SAFETY: the contract of `wrap` holds whichever thread runs the task.
unsafe impl Send for Lengths {}

impl Lengths {
    pub(super) fn new() -> Self {
        Self { peers: Vec::new(), slot_bytes: 0, run: NonNull::dangling(), scratch: std::ptr::null_mut() }
    }

    /// Notes the lengths of a call that has been planned.
    pub(super) fn set(&mut self, call: &Call, algorithm: AlgorithmId, members: &[Rank]) {
        self.peers.clear();
        if let Call::Alltoallv { send, recv, largest_block_bytes } = call
            && let Some(slot_bytes) = padded_slot_bytes(algorithm, *largest_block_bytes)
        {
            self.slot_bytes = slot_bytes;
            self.peers.extend(members.iter().enumerate().map(|(rank, &member)| {
                let [sent, expected] = [send, recv].map(|side| (side.counts[rank] * side.element_bytes) as Length);
                PeerLengths { member, sent, expected }
            }));
        }
    }

    #[inline]
    pub(super) fn are_carried(&self) -> bool {
        !self.peers.is_empty()
    }

    fn slot(&self, index: usize) -> *mut Length {
        self.scratch.wrapping_add(index * self.slot_bytes).cast()
    }

    /// Writes the lengths to send, and gives the task that runs `run` and then checks those received.
    ///
    /// # Safety
    /// `run` has the schedule of the call that was `set`, and is aimed at `scratch`. Both are the task's until it
    /// is done.
    #[cold]
    pub(super) unsafe fn wrap(&mut self, run: &mut Run, scratch: *mut u8) -> &mut (dyn Task + 'static) {
        (self.run, self.scratch) = (NonNull::from(run), scratch);
        for (rank, peer) in self.peers.iter().enumerate() {
            // SAFETY: the schedule's scratch holds all the slots.
            unsafe { self.slot(rank).write_unaligned(peer.sent.to_le()) };
        }
        self
    }

    fn run(&mut self) -> &mut Run {
        // SAFETY: the contract of `wrap`.
        unsafe { self.run.as_mut() }
    }
}

impl Task for Lengths {
    fn advance(&mut self, context: &mut TaskContext<'_>) -> Advance {
        let advance = self.run().advance(context);
        if advance != Advance::Done {
            return advance;
        }
        for (rank, &PeerLengths { member, expected, .. }) in self.peers.iter().enumerate() {
            // SAFETY: the schedule's scratch holds all the slots, and no step is in flight.
            let sent = Length::from_le(unsafe { self.slot(self.peers.len() + rank).read_unaligned() });
            if sent != expected {
                context.disagree(
                    member,
                    format_args!("it sent {sent} bytes in an alltoallv, and {expected} were expected"),
                );
                return Advance::Waiting;
            }
        }
        Advance::Done
    }

    fn call_out(&mut self) -> Result<(), String> {
        self.run().call_out()
    }
}
