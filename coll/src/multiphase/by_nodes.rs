//! What one rank keeps between the phases of an [alltoallv by nodes](crate::algorithms::alltoallv::nodes).

use selvedge_fabric::Shape;

use super::Participant;
use crate::algorithm::{AlgorithmId, Built, Context};
use crate::algorithms::alltoallv::nodes::{self, Duties, LaterPhases, Word};
use crate::call::{BlockLayout, Call, Collective};
use crate::schedule::{Buffer, Builder};

/// A [`BlockLayout`] that outlives its call.
#[derive(Debug, Default)]
struct KeptBlocks {
    element_bytes: usize,
    counts: Vec<usize>,
    displacements: Vec<usize>,
    shapes: Vec<Shape>,
}

impl KeptBlocks {
    fn keep(&mut self, blocks: &BlockLayout) {
        self.element_bytes = blocks.element_bytes;
        blocks.counts.clone_into(&mut self.counts);
        blocks.displacements.unwrap_or_default().clone_into(&mut self.displacements);
        blocks.shapes.unwrap_or_default().clone_into(&mut self.shapes);
    }

    fn layout(&self) -> BlockLayout<'_> {
        let displacements = Some(&self.displacements[..]).filter(|list| !list.is_empty());
        let shapes = Some(&self.shapes[..]).filter(|list| !list.is_empty());
        BlockLayout { element_bytes: self.element_bytes, counts: &self.counts, displacements, shapes }
    }
}

/// The (send, receive) blocks of an alltoallv.
fn sides<'a>(call: &Call<'a>) -> [BlockLayout<'a>; 2] {
    match *call {
        Call::Alltoallv { send, recv, .. } => [send, recv],
        Call::AlltoallvInPlace { blocks } => [blocks; 2],
        _ => unreachable!("only an alltoallv goes by nodes"),
    }
}

fn lengths(sides: [BlockLayout; 2]) -> impl Fn(usize, bool) -> usize + Copy {
    move |peer, incoming| sides[usize::from(incoming)].counts[peer] * sides[usize::from(incoming)].element_bytes
}

/// The first phase is the schedule that the call was planned with. Each `control` is the front of scratch.
#[derive(Debug)]
pub(crate) struct ByNodes {
    participant: Participant,
    collective: Collective,
    duties: Duties,
    sides: [KeptBlocks; 2],
    /// The counts that this rank tells its node's agents.
    records: Vec<Word>,
    /// Those that it was last told, unless its own have changed since.
    pooled: Option<Vec<Word>>,
    digests: Vec<(usize, Word, Option<usize>)>,
}

impl ByNodes {
    /// Whether a call that was planned with `algorithm` has these further phases.
    pub fn follows(algorithm: AlgorithmId) -> bool {
        algorithm.name == nodes::NAME
    }

    /// For a `call` that has been planned.
    pub fn new(participant: Participant, call: &Call) -> Self {
        let (collective, Participant { rank, layout, settings }) = (call.collective(), &participant);
        let duties = Duties::new(&settings.context(collective, *rank, layout));
        let (sides, records, digests) = Default::default();
        let mut new = Self { participant, collective, duties, sides, records, pooled: None, digests };
        new.recount(call);
        new
    }

    /// Makes it that of another such call.
    pub fn recount(&mut self, call: &Call) {
        (self.collective, self.pooled) = (call.collective(), None);
        self.sides.iter_mut().zip(sides(call)).for_each(|(kept, blocks)| kept.keep(&blocks));
        let (mut records, cx) = (std::mem::take(&mut self.records), self.context());
        records.clear();
        (0..self.local().len()).for_each(|agent| records.extend(self.duties.record(&cx, agent, lengths(sides(call)))));
        self.records = records;
    }

    fn context(&self) -> Context<'_> {
        self.participant.settings.context(self.collective, self.participant.rank, &self.participant.layout)
    }

    fn local(&self) -> &[usize] {
        self.participant.layout.ranks_on(self.participant.layout.node_of(self.participant.rank))
    }

    pub fn control_bytes(&self) -> usize {
        self.duties.control_bytes()
    }

    /// Comes before the first phase.
    pub fn write_counts(&self, control: &mut [u8]) {
        control.as_chunks_mut().0[..self.records.len()].copy_from_slice(&self.records);
    }

    /// After the first phase, whether the later ones are as they were last listed.
    pub fn is_unchanged(&self, control: &[u8]) -> bool {
        self.pooled.as_deref() == Some(&control.as_chunks().0[self.duties.pool()])
    }

    /// Takes in what the first phase brought, for listing the later ones.
    pub fn read_counts(&mut self, control: &[u8]) {
        self.set_counts(control.as_chunks().0[self.duties.pool()].to_vec());
    }

    /// The same, from the calls of the node's ranks, in place of running the first phase.
    pub fn foresee_counts<'a>(&mut self, call_of: impl Fn(usize) -> Call<'a>) {
        let (cx, me) = (self.context(), self.participant.layout.local_rank(self.participant.rank));
        let record = |&rank: &usize| self.duties.record(&cx, me, lengths(sides(&call_of(rank))));
        self.set_counts(self.local().iter().flat_map(record).collect());
    }

    fn set_counts(&mut self, pooled: Vec<Word>) {
        self.digests = LaterPhases { cx: &self.context(), duties: &self.duties, pooled: &pooled }.digests().collect();
        self.pooled = Some(pooled);
    }

    /// Starts `builder` on the second phase or, if `last`, the third.
    pub fn list(&self, last: bool, builder: &mut Builder) -> Built {
        let (cx, in_place) = (&self.context(), self.collective == Collective::AlltoallvInPlace);
        let phases = LaterPhases { cx, duties: &self.duties, pooled: self.pooled.as_deref().unwrap_or_default() };
        builder.reset(None);
        let recv = builder.unchecked_blocks(Buffer::Recv, &self.sides[1].layout(), cx.ranks)?.0;
        let send = if in_place { recv } else { builder.blocks(Buffer::Send, &self.sides[0].layout(), cx.ranks)? };
        let [from, into] = [send, recv].map(|table| move |builder: &Builder, peer| builder.block(table, peer));
        if last { phases.list_delivery(builder, in_place, from, into) } else { phases.list_trade(builder, from) }
    }

    /// Comes before the second phase.
    pub fn write_digests(&self, control: &mut [u8]) {
        self.digests.iter().for_each(|&(word, digest, _)| control.as_chunks_mut().0[word] = digest);
    }

    /// After the second phase, an agent whose node has other counts than this one expects.
    pub fn disagreeing_agent(&self, control: &[u8]) -> Option<usize> {
        self.digests.iter().find(|&&(word, digest, _)| control.as_chunks().0[word] != digest)?.2
    }
}
