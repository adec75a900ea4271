//! Remembers this rank's latest collective calls, to name a disagreement that no matched message shows.
//!
//! Ranks in different calls may exchange nothing that matches. Then one holds a message for a call that it is in
//! differently or has passed, or waits for one that the other will never send, which it finds out by asking.

use super::Disagreement;
use crate::engine::matching::{Arrival, Unexpected};
use crate::engine::{Receiving, Requests, Sending};
use crate::transport::Fault;
use crate::wire::Answer;
use crate::{Failure, FailureKind, MatchKey, Rank, RequestId};

const REMEMBERED: usize = 256;
/// The most waiting messages that one round looks at.
const REVIEWED: usize = 256;

/// One rank's start of a collective.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallId {
    /// Its messages' context.
    pub context: u64,
    /// Its number there. Later calls have higher ones.
    pub number: u64,
    /// Its messages' signature, which is never 0.
    pub signature: u64,
    /// It may start another task after this one.
    pub resumable: bool,
}

impl CallId {
    const STEP_BITS: u32 = 24;

    const REFUSED: u64 = u64::MAX;

    /// A call that this rank has skipped, as it has any before it that it has not made.
    pub fn refused(context: u64, number: u64) -> Self {
        Self { context, number, signature: Self::REFUSED, resumable: false }
    }

    /// The tag of step 0 of call `number`. A step's own tag, below 2^24, is added to it.
    #[inline]
    pub fn first_tag(number: u64) -> u64 {
        // The top bit stays clear, so that no tag is the wildcard.
        number << (Self::STEP_BITS + 1) >> 1
    }

    pub(crate) fn number_in(tag: u64) -> u64 {
        tag >> Self::STEP_BITS
    }
}

/// How far a rank is with one call, and the signature that it gave it, if it remembers one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallStage {
    NotYet,
    In(u64),
    Past(Option<u64>),
}

impl CallStage {
    pub(crate) fn encode(self) -> (u32, u64) {
        match self {
            Self::NotYet => (0, 0),
            Self::In(signature) => (1, signature),
            Self::Past(signature) => (2, signature.unwrap_or(0)),
        }
    }

    pub(crate) fn decode(stage: u32, signature: u64) -> Self {
        match stage {
            1 => Self::In(signature),
            2 => Self::Past((signature != 0).then_some(signature)),
            _ => Self::NotYet,
        }
    }

    /// Whether a rank at this stage can still take its part in a call with `signature`.
    fn admits(self, signature: u64) -> bool {
        self == Self::NotYet || self == Self::In(signature)
    }
}

/// What one side of a disagreement did, in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Deed {
    Sent(usize),
    SentForExpected(usize, usize),
    Expects(usize),
}

impl std::fmt::Display for Deed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::SentForExpected(sent, expected) if sent != expected => {
                write!(f, "sent {sent} bytes where {expected} were expected")
            }
            Self::Sent(sent) | Self::SentForExpected(sent, _) => write!(f, "sent {sent} bytes"),
            Self::Expects(bytes) => write!(f, "expects {bytes} bytes from it"),
        }
    }
}

pub(crate) struct CallLog {
    rank: Rank,
    describe: fn(u64) -> String,
    count: u64,
    /// How many of them were refused.
    refusals: u64,
    calls: Box<[CallId; REMEMBERED]>,
}

impl CallLog {
    pub(crate) fn new(rank: Rank, describe: fn(u64) -> String) -> Self {
        Self { rank, describe, count: 0, refusals: 0, calls: Box::new([CallId::default(); _]) }
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, call: CallId) {
        self.count += 1;
        self.calls[self.count as usize % REMEMBERED] = call;
    }

    pub(crate) fn note_refusal(&mut self, context: u64, number: u64) {
        self.refusals += 1;
        self.note(CallId::refused(context, number));
    }

    /// Of the calls that were made.
    pub(crate) fn count(&self) -> u64 {
        self.count - self.refusals
    }

    #[inline]
    pub(crate) fn latest(&self) -> CallId {
        self.calls[self.count as usize % REMEMBERED]
    }

    /// How far this rank is with the call that a message with this context and tag belongs to.
    pub(crate) fn stage_of(&self, requests: &Requests, context: u64, tag: u64) -> CallStage {
        let number = CallId::number_in(tag);
        let here = |call: &CallId| call.signature != 0 && call.context == context;
        let own = |call: &CallId| CallId::number_in(CallId::first_tag(call.number));
        if let Some(call) = requests.tasks.calls().find(|call| here(call) && own(call) == number) {
            return CallStage::In(call.signature);
        }
        let later = self.calls.iter().any(|call| here(call) && own(call) > number);
        match self.calls.iter().find(|call| here(call) && own(call) == number) {
            Some(call) if call.signature == CallId::REFUSED => CallStage::Past(None),
            Some(call) if call.resumable && !later && !requests.draining => CallStage::In(call.signature),
            Some(call) => CallStage::Past(Some(call.signature)),
            None if later => CallStage::Past(None),
            None => CallStage::NotYet,
        }
    }

    /// The fault in which `first`, which did `deed` in a call, and `second`, at `stage` of it, disagree.
    #[cold]
    pub(crate) fn disagreement(
        &self,
        (first, signature, deed): (Rank, u64, Deed),
        (second, stage): (Rank, CallStage),
        call @ (_, tag): (u64, u64),
    ) -> Fault {
        let describe = self.describe;
        let other = match stage {
            CallStage::In(theirs) => format!("is in {}", describe(theirs)),
            CallStage::Past(Some(theirs)) => format!("has completed {} without that", describe(theirs)),
            CallStage::Past(None) => "has gone past that call, or had it refused".into(),
            CallStage::NotYet => "has finished without making that call".into(),
        };
        let message = format!(
            "ranks {first} and {second} disagree in collective call {}: rank {first} called {} and {deed}, but rank \
             {second} {other}; all ranks must make the same collective calls, in the same order, with matching \
             arguments",
            CallId::number_in(tag),
            describe(signature),
        );
        // Both sides must come to the same verdict, since both may find this at once.
        let (culprit, sides) = match stage {
            CallStage::NotYet | CallStage::Past(None) => (second, None),
            CallStage::In(theirs) | CallStage::Past(Some(theirs)) if theirs != signature => {
                (first.max(second), Some([(first, signature), (second, theirs)]))
            }
            // They differ on one block's length, and its sender is taken to be wrong.
            _ => (if matches!(deed, Deed::Expects(_)) { second } else { first }, None),
        };
        let failure = Failure::new(FailureKind::Disagreement, culprit, message);
        Fault::Disagreed(Box::new(Disagreement { failure, call, sides }))
    }

    /// Checks a step that is still unmatched against what its peer has said of the call.
    pub(crate) fn compare_with_answer(
        &self,
        requests: &mut Requests,
        peer: Rank,
        step: RequestId,
        answer: &Answer,
    ) -> Result<(), Fault> {
        let stage = CallStage::decode(answer.stage, answer.signature);
        let step = requests.live(step).filter(|step| step.key.peer == peer && !stage.admits(step.signature));
        // The answer came in order, after anything that would have matched.
        let (deed, step) = match step.map(|step| (step.receiving, step.sending, step)) {
            Some((Receiving::Posted, _, step)) => (Deed::Expects(step.capacity()), step),
            Some((Receiving::No, Sending::RtsSent, step)) => (Deed::Sent(step.span.len()), step),
            _ => return Ok(()),
        };
        Err(self.disagreement((self.rank, step.signature, deed), (peer, stage), (step.key.context, step.key.tag)))
    }

    fn blame(&self, requests: &Requests, arrival: Option<Arrival>) -> Result<(), Fault> {
        let Some(Arrival { source, envelope, .. }) = arrival else { return Ok(()) };
        let stage = self.stage_of(requests, envelope.context, envelope.tag);
        let deed = Deed::Sent(envelope.len);
        Err(self.disagreement((source, envelope.signature, deed), (self.rank, stage), (envelope.context, envelope.tag)))
    }

    /// Looks among the unexpected messages for one that no call of this rank will take.
    pub(crate) fn review_unexpected(&self, requests: &Requests, unexpected: &Unexpected) -> Result<(), Fault> {
        let hopeless = |Arrival { envelope, .. }: &Arrival| {
            !self.stage_of(requests, envelope.context, envelope.tag).admits(envelope.signature)
        };
        self.blame(requests, unexpected.signed().take(REVIEWED).find(hopeless))
    }

    /// At the end of the job: a collective's message that nobody took fails it, and any other is reported.
    pub(crate) fn review_leftovers(&self, requests: &mut Requests, unexpected: &Unexpected) -> Result<(), Fault> {
        self.blame(requests, unexpected.signed().next())?;
        if let Some((first, count)) = unexpected.oldest_and_count() {
            let MatchKey { peer, tag, .. } = first.key();
            requests.deferred.report(format!(
                "rank {} finished without receiving {count} message(s); the first is {} bytes from rank {peer} with tag {tag}",
                self.rank, first.envelope.len
            ));
        }
        Ok(())
    }
}
