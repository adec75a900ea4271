//! The alltoallv that needs only send counts: ranks trade counts, agree that all results fit, and then trade rows.
//!
//! Cost: two small alltoalls and an alltoallv.

use super::control::{Control, ErrorVote, Participant, total_bytes};
use super::{ByNodes, Multiphase, MultiphaseKind, Next};
use crate::algorithm::{Built, Context, Selector};
use crate::algorithms::alltoallv::{self, nodes::Duties};
use crate::call::{BlockLayout, Call, Collective, PlanError, one_each};
use crate::schedule::{Builder, Schedule};

#[derive(Clone, Copy, Debug)]
enum CountedPhase {
    Counts,
    Vote,
    Rows,
    /// The further phases of rows that go by nodes.
    Trade,
    Delivery,
    Done,
}

/// Rows lie packed from the front of both buffers, in the order of their counts.
#[derive(Debug)]
pub struct Counted {
    control: Control,
    phase: CountedPhase,
    /// Enough for the control area of an alltoallv by nodes too.
    control_bytes: usize,
    row_bytes: usize,
    capacity_bytes: Option<usize>,
    counts_per_peer: usize,
    send_counts: Vec<usize>,
    recv_counts: Vec<usize>,
    by_nodes: Option<ByNodes>,
}

impl Counted {
    /// Sends each rank `counts_per_peer` groups of rows, whose sizes are listed rank by rank in `send_counts`.
    /// `send_bytes` and `capacity_bytes` are the lengths of the two buffers. Without the second, it pauses for one.
    pub fn new(
        member: Participant,
        send_counts: &[usize],
        counts_per_peer: usize,
        row_bytes: usize,
        send_bytes: usize,
        capacity_bytes: Option<usize>,
        builder: &mut Builder,
    ) -> Result<Self, PlanError> {
        if counts_per_peer == 0 || row_bytes == 0 {
            return Err(PlanError::Invalid("rows must have at least one byte, and each rank at least one count"));
        }
        one_each("send", "counts", send_counts.len(), member.layout.size().saturating_mul(counts_per_peer))?;
        let needed_bytes = total_bytes(send_counts, row_bytes);
        if needed_bytes > send_bytes {
            return Err(PlanError::ShortInput { needed_bytes, send_bytes });
        }
        let control = Control::new(member, 1 + counts_per_peer, 0, builder)?;
        Ok(Self {
            control_bytes: control.bytes().max(Duties::new(&control.context(Collective::Alltoallv)).control_bytes()),
            control,
            phase: CountedPhase::Counts,
            row_bytes,
            capacity_bytes,
            counts_per_peer,
            send_counts: send_counts.to_vec(),
            recv_counts: Vec::new(),
            by_nodes: None,
        })
    }

    /// Returns the bytes that will arrive.
    fn learn_counts(&mut self, area: &[u8]) -> usize {
        let per_peer = self.counts_per_peer;
        let counts =
            (0..self.send_counts.len()).map(|at| self.control.received(area, at / per_peer, 1 + at % per_peer));
        self.recv_counts = counts.collect();
        total_bytes(&self.recv_counts, self.row_bytes)
    }

    /// Starts `builder` afresh, since nothing in the control area is needed any more.
    fn list_rows(&mut self, builder: &mut Builder) -> Built {
        let [send, recv] = [&self.send_counts, &self.recv_counts].map(|counts| {
            counts.chunks(self.counts_per_peer).map(|groups| groups.iter().sum()).collect::<Vec<usize>>()
        });
        let blocks = |counts| BlockLayout { element_bytes: self.row_bytes, counts, displacements: None, shapes: None };
        let (send, recv, cx) = (blocks(&send), blocks(&recv), self.control.context(Collective::Alltoallv));
        let cx = Context { forced: cx.forced.filter(|number| !alltoallv::PADDED.contains(number)), ..cx };
        builder.reset(None);
        if ByNodes::follows(alltoallv::plan(&cx, &send, &recv, None, &mut Selector { builder, candidates: None })?) {
            let call = Call::Alltoallv { send, recv, largest_block_bytes: None };
            self.by_nodes = Some(ByNodes::new(self.control.member.clone(), &call));
        }
        Ok(())
    }
}

impl Multiphase for Counted {
    fn kind(&self) -> MultiphaseKind {
        MultiphaseKind::Counted(self.counts_per_peer)
    }

    fn scratch_bytes(&self) -> usize {
        self.control.scratch_bytes.max(self.control_bytes)
    }

    fn control_bytes(&self) -> usize {
        self.control_bytes
    }

    fn next(&mut self, area: &mut [u8], builder: &mut Builder, into: &mut Schedule) -> Result<Next, PlanError> {
        self.control.begin(builder)?;
        self.phase = match self.phase {
            CountedPhase::Counts => {
                let per_peer = self.counts_per_peer;
                self.control.exchange(area, builder, 1 + per_peer, |peer, index| match index {
                    0 => self.row_bytes,
                    _ => self.send_counts[peer * per_peer + index - 1],
                })?;
                CountedPhase::Vote
            }
            CountedPhase::Vote => {
                let needed_bytes = self.learn_counts(area);
                let Some(capacity_bytes) = self.capacity_bytes else { return Ok(Next::Pause { needed_bytes }) };
                let no_room =
                    (needed_bytes > capacity_bytes).then_some(ErrorVote::NoRoom { needed_bytes, capacity_bytes });
                let vote = self.control.compare_widths(area, self.row_bytes).or(no_room);
                self.control.vote(area, builder, vote)?;
                CountedPhase::Rows
            }
            CountedPhase::Rows => {
                self.control.tally(area)?;
                self.list_rows(builder)?;
                self.by_nodes.iter().for_each(|rows| rows.write_counts(area));
                if self.by_nodes.is_some() { CountedPhase::Trade } else { CountedPhase::Done }
            }
            CountedPhase::Trade | CountedPhase::Delivery => {
                let (last, Some(rows)) = (matches!(self.phase, CountedPhase::Delivery), &mut self.by_nodes) else {
                    return Ok(Next::Done);
                };
                if !last {
                    rows.read_counts(area);
                    rows.write_digests(area);
                }
                rows.list(last, builder)?;
                self.control.share_tags();
                if last { CountedPhase::Done } else { CountedPhase::Delivery }
            }
            CountedPhase::Done => return Ok(Next::Done),
        };
        self.control.finish(builder, into)
    }

    fn resume(&mut self, capacity_bytes: usize) {
        self.capacity_bytes = Some(capacity_bytes);
    }

    fn received_counts(&self) -> &[usize] {
        &self.recv_counts
    }
}
