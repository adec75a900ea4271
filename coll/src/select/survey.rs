//! What a call would do on a whole job, counted from every rank's real steps.

use std::sync::Arc;
use std::thread;

use selvedge_topo::{Domain, Layout, Location};

use super::{AlgorithmId, Candidate, Context, PlanError, Selector, Settings, list_steps};
use crate::call::{BlockLayout, Call};
use crate::multiphase::{ByNodes, Participant};
use crate::schedule::{Builder, Step};

/// Messages and their payload. A swap is one message each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// How many, in the whole job.
    pub messages: u64,
    /// Their bytes, without headers.
    pub bytes: u128,
}

/// What decided the choice of an algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It is the cheapest by the cost model.
    Model,
    /// The tuning names it.
    Tuned,
    /// The user names it.
    Forced,
}

/// The choice for a call, and what it costs.
#[derive(Clone, Debug, PartialEq)]
pub struct CallSurvey {
    /// The one chosen.
    pub algorithm: AlgorithmId,
    /// Why.
    pub reason: Reason,
    /// All of the collective's algorithms, in the order of their numbers.
    pub candidates: Vec<Candidate>,
    /// Between nodes.
    pub network: Volume,
    /// Within nodes.
    pub node: Volume,
    /// The most scratch that any rank takes.
    pub scratch_bytes: usize,
    /// On the node with most, the pairs of a local and a remote rank that talk.
    pub connections_per_node: usize,
    /// For each of [`Domain::WITHIN_NODE`], the payload between ranks of one node that do not share it.
    pub bytes_between: [u128; 3],
}

/// Lists the steps of `call_of(rank)` on every rank of `layout`, and counts them.
pub fn survey<'a>(
    layout: &Layout,
    settings: &Settings,
    call_of: impl Fn(usize) -> Call<'a> + Sync,
) -> Result<CallSurvey, PlanError> {
    let mut builder = Builder::default();
    let mut candidates = Vec::new();
    let selector = &mut Selector { builder: &mut builder, candidates: Some(&mut candidates) };
    let algorithm = list_steps(&call_of(0), 0, layout, settings, selector)?;
    let reason = match settings.tuned_context(&call_of(0), 0, layout) {
        Context { forced: Some(_), .. } => Reason::Forced,
        Context { tuned, .. } if tuned == Some(algorithm.number.into()) => Reason::Tuned,
        _ => Reason::Model,
    };
    let blank = CallSurvey {
        algorithm,
        reason,
        candidates,
        network: Volume::default(),
        node: Volume::default(),
        scratch_bytes: 0,
        connections_per_node: 0,
        bytes_between: [0; 3],
    };
    let (nodes, layout) = (layout.node_count(), &Arc::new(layout.clone()));
    let (counted, weight) = if nodes_do_alike(layout, &call_of) { (1, nodes as u64) } else { (nodes, 1) };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(counted);
    let count = |first: usize| {
        let (mut survey, mut builder) = (blank.clone(), Builder::default());
        for node in (first..counted).step_by(threads) {
            survey.count_node(node, weight, layout, settings, &call_of, &mut builder)?;
        }
        Ok(survey)
    };
    let parts: Vec<Result<CallSurvey, PlanError>> = thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|first| scope.spawn(move || count(first))));
        running.into_iter().map(|part| part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    parts.into_iter().try_fold(blank, |total, part| Ok(total.plus(&part?)))
}

/// Whether turning the ring of nodes changes nothing: an exchange of equal blocks on equal nodes, filled or dealt to
/// in turn. An exchange has P steps on each rank, so counting those of all would take minutes.
fn nodes_do_alike<'a>(layout: &Layout, call_of: impl Fn(usize) -> Call<'a>) -> bool {
    let (ranks, nodes, first) = (0..layout.size(), layout.node_count(), layout.ranks_on(0));
    let blocks = |rank| match call_of(rank) {
        Call::Alltoallv { send, recv, .. } => Some([send, recv]),
        Call::AlltoallvInPlace { blocks } => Some([blocks; 2]),
        _ => None,
    };
    let equal_blocks = blocks(0).is_some_and(|[BlockLayout { counts, element_bytes, .. }, _]| {
        let same = |side: &BlockLayout| std::ptr::eq(side.counts, counts) && side.element_bytes == element_bytes;
        counts.iter().all(|&count| count == counts[0])
            && ranks.clone().flat_map(blocks).flatten().all(|side| same(&side))
    });
    let as_first =
        |rank| layout.location(first[layout.local_rank(rank)]) == Location { node: 0, ..layout.location(rank) };
    (equal_blocks || matches!(call_of(0), Call::Alltoall { .. }))
        && (0..nodes).all(|node| layout.ranks_on(node).len() == first.len())
        && (ranks.clone().all(|rank| layout.node_of(rank) == rank / first.len())
            || ranks.clone().all(|rank| layout.node_of(rank) == rank % nodes))
        && ranks.clone().all(as_first)
}

impl Volume {
    fn add(&mut self, messages: u64, bytes: u128) {
        (self.messages, self.bytes) = (self.messages + messages, self.bytes + bytes);
    }
}

impl CallSurvey {
    fn plus(mut self, other: &Self) -> Self {
        self.network.add(other.network.messages, other.network.bytes);
        self.node.add(other.node.messages, other.node.bytes);
        self.scratch_bytes = self.scratch_bytes.max(other.scratch_bytes);
        self.connections_per_node = self.connections_per_node.max(other.connections_per_node);
        self.bytes_between.iter_mut().zip(other.bytes_between).for_each(|(total, bytes)| *total += bytes);
        self
    }

    /// Adds what the ranks of `node` do, `weight` times.
    fn count_node<'a>(
        &mut self,
        node: usize,
        weight: u64,
        layout: &Arc<Layout>,
        settings: &Settings,
        call_of: impl Fn(usize) -> Call<'a>,
        builder: &mut Builder,
    ) -> Result<(), PlanError> {
        // For each rank of the job, the latest of this node that was seen to talk to it.
        let (mut talks_to, mut connections, by_nodes) =
            (vec![usize::MAX; layout.size()], 0, ByNodes::follows(self.algorithm));
        for &rank in layout.ranks_on(node) {
            let mut count = |builder: &Builder| {
                self.scratch_bytes = self.scratch_bytes.max(builder.scratch_bytes());
                for step in builder.steps() {
                    let (peer, sent) = match *step {
                        Step::Send { peer, from, .. } | Step::Swap { peer, range: from, .. } => (peer, Some(from.len)),
                        Step::Recv { peer, .. } | Step::RecvReduce { peer, .. } => (peer, None),
                        _ => continue,
                    };
                    let (messages, bytes) = sent.map_or((0, 0), |len| (weight, u128::from(weight) * len as u128));
                    if layout.node_of(peer) != node {
                        connections += usize::from(std::mem::replace(&mut talks_to[peer], rank) != rank);
                        self.network.add(messages, bytes);
                        continue;
                    }
                    self.node.add(messages, bytes);
                    for (total, domain) in self.bytes_between.iter_mut().zip(Domain::WITHIN_NODE) {
                        *total += bytes
                            * u128::from(layout.location(rank).domain(domain) != layout.location(peer).domain(domain));
                    }
                }
            };
            list_steps(&call_of(rank), rank, layout, settings, &mut Selector { builder, candidates: None })?;
            count(builder);
            if by_nodes {
                let mut later = ByNodes::new(
                    Participant { rank, layout: layout.clone(), settings: settings.clone() },
                    &call_of(rank),
                );
                later.foresee_counts(&call_of);
                [false, true].into_iter().try_for_each(|last| later.list(last, builder).map(|()| count(builder)))?;
            }
        }
        self.connections_per_node = self.connections_per_node.max(connections);
        Ok(())
    }
}
