//! The shared-memory transport: records and fragments between the ranks of one node, through shared memory.
//!
//! Here a *peer* is a position among the node's other ranks.

mod active;
pub(crate) mod board;
mod bulk;
mod chooser;
pub(crate) mod copy;
mod cross_memory;
#[cfg(feature = "sim")]
mod damage;
mod deaths;
pub(crate) mod doorbell;
mod fragments;
mod handshake;
mod heap;
mod offer;
mod pool;
mod records;
mod ring;
mod segment;
mod single_copy;
mod way;

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use active::positions;
use board::Boards;
use chooser::Chooser;
use cross_memory::Canary;
use deaths::Deaths;
pub(crate) use deaths::has_ended;
use fragments::{Fragment, Fragments};
use heap::Heap;
pub(crate) use heap::SharedBlock;
use pool::{Hand, Pool};
pub(crate) use records::SMALL_BYTES;
use ring::{LINE_BYTES, Reader, Writer};
use segment::{Channel, ControlBlock, Geometry, Segment, Word};
use way::Class;
pub(crate) use way::Stores;
pub use way::Way;

use crate::engine::{Requests, Sending};
use crate::memory::Mapping;
use crate::sync::{AtomicU32, AtomicU64, Ordering};
use crate::transport::{Fault, Peers};
use crate::wire::Record;
use crate::{Failure, INITIAL_REQUESTS, Rank, ResourceError, Span};
use doorbell::Doorbell;

/// A pair that has said nothing for this long is no longer polled, and gives its slots back.
const SILENCE: Duration = Duration::from_millis(20);

/// The ranks of one node, this one among them.
#[derive(Debug)]
pub struct ShmConfig {
    /// Each one's rank and process id, in the same order on all.
    pub members: Vec<(Rank, i32)>,
    /// An empty memfd that all of them hold.
    pub memory: OwnedFd,
    /// How to move all bulk, in place of finding the quickest way.
    pub way: Option<Way>,
}

/// How far a rank is in its life, as the others on its node see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RankState {
    Running,
    /// It will start nothing more, but has receives that it gave away and that a message may yet match.
    Listening,
    /// It will start nothing more, but still serves what it has sent.
    Finished,
    /// It has withdrawn all that it offered, and skips the closing barrier.
    Left,
    /// It has passed the closing barrier.
    Closed,
    /// It has withdrawn all that it offered, and its control block says why.
    Failed,
}

impl RankState {
    fn store(self, word: &AtomicU32) {
        handshake::announce(word, self as u32);
    }

    fn load(word: &AtomicU32) -> Self {
        let all = [Self::Running, Self::Listening, Self::Finished, Self::Left, Self::Closed];
        all.get(word.load(Ordering::Acquire) as usize).copied().unwrap_or(Self::Failed)
    }
}

struct ShmPeer {
    rank: Rank,
    control: ControlBlock,
    outbound: Channel,
    writer: Writer,
    inbound: Channel,
    reader: Reader,
    /// This rank's bit among the rings that the peer polls.
    active_there: (Word<AtomicU64>, u64),
    /// The writer's position at which it next considers wrapping early.
    end_of_front: u64,
    process: i32,
    hand: Hand,
    /// Decides which writes of bulk are timed.
    writes: u32,
    /// The reader's position at the last review.
    reviewed: u64,
    /// The kernel does not let this rank read the peer's private memory.
    kernel_refuses: bool,
    /// Its process has ended.
    dead: bool,
}

pub(crate) struct ShmTransport {
    rank: Rank,
    peers: Vec<ShmPeer>,
    pub boards: Option<Boards>,
    fragments: Fragments,
    /// The receives that copy out of a peer's buffer, each with that peer.
    single_copies: VecDeque<(usize, u32)>,
    control: ControlBlock,
    pool: Pool,
    heap: Heap,
    deaths: Deaths,
    doorbell: Arc<Doorbell>,
    /// A bit for each peer that has news since its sleep was last checked, and whether any is set.
    to_notify: [u64; segment::MOST_RANKS / 64],
    has_news: bool,
    largest_in_ring: usize,
    forced: Option<Way>,
    /// For each peer, one for each [`Class`].
    choosers: Vec<Chooser>,
    /// The latest way for a call with long results streams them.
    streams_results: bool,
    /// When the reading of the eager message in hand began, if that is timed.
    reading_since: Option<Instant>,
    canary: Canary,
    /// Where the kernel puts what must be reduced or spread out.
    staging: Mapping,
    next_review: Duration,
    _segment: Segment,
}

impl ShmTransport {
    pub(crate) fn new(
        rank: Rank,
        ShmConfig { members, memory, way }: ShmConfig,
        key: u64,
        doorbell: Arc<Doorbell>,
    ) -> Result<Self, ResourceError> {
        let me = members.iter().position(|member| member.0 == rank);
        let me = me.ok_or_else(|| ResourceError(format!("rank {rank} is not among its node's ranks")))?;
        if members.len() > segment::MOST_RANKS {
            return Err(ResourceError(format!("a node has at most {} ranks; pass --shm off", segment::MOST_RANKS)));
        }
        let geometry = Geometry::new(members.len());
        let heap = Heap::new(memory, geometry, me)?;
        let segment = Segment::map(heap.file().as_fd(), geometry)?;
        let is_wide = members.len() > records::NARROW_NODE_RANKS;
        let tell_every = if is_wide { records::FRONT_TELL_BYTES } else { geometry.ring_capacity as u64 / 4 };
        let place_at = |index: usize| me - usize::from(me > index);
        let others = || members.iter().enumerate().filter(|&(index, _)| index != me);
        let peers: Vec<ShmPeer> = others()
            .map(|(index, &(rank, process))| ShmPeer {
                rank,
                control: segment.control(index),
                outbound: segment.channel(me, index),
                writer: Writer::new(geometry.ring_capacity, key),
                inbound: segment.channel(index, me),
                reader: Reader::new(geometry.ring_capacity, key).telling_every(tell_every),
                active_there: (segment.control(index).active(place_at(index)), 1 << (place_at(index) % 64)),
                end_of_front: if is_wide { records::FRONT_BYTES } else { u64::MAX },
                process,
                hand: Hand::default(),
                writes: 0,
                reviewed: 0,
                kernel_refuses: false,
                dead: false,
            })
            .collect();
        let control = segment.control(me);
        let canary = Canary::new(key);
        control.canary.store(canary.address(), Ordering::Relaxed);
        control.doorbell.store(doorbell.name(), Ordering::Release);
        Ok(Self {
            rank,
            boards: Boards::new(&segment, [me, members.len()], key),
            fragments: Fragments::new(peers.len()),
            single_copies: VecDeque::with_capacity(INITIAL_REQUESTS),
            control,
            pool: Pool::new(peers.len()),
            heap,
            deaths: Deaths::new(others().map(|(_, member)| member.1))?,
            doorbell,
            to_notify: [0; _],
            has_news: false,
            largest_in_ring: ring::largest_record(geometry.ring_capacity) - LINE_BYTES,
            forced: way,
            choosers: bytemuck::zeroed_vec(peers.len() * Class::COUNT),
            streams_results: false,
            reading_since: None,
            canary,
            staging: Mapping::private(heap::VIEW_BYTES)?,
            next_review: Duration::ZERO,
            peers,
            _segment: segment,
        })
    }

    #[inline]
    pub(crate) fn peer_count(&self) -> usize {
        self.peers.len()
    }

    #[inline]
    pub(crate) fn rank_of(&self, peer: usize) -> Rank {
        self.peers[peer].rank
    }

    pub(crate) fn largest_payload(&self) -> usize {
        pool::WIDE_BYTES
    }

    /// Sends a record now, or after all that was said to `peer` before.
    fn tell(&mut self, peers: &mut Peers, peer: usize, record: Record) {
        if !(peers[self.rank_of(peer)].is_open() && self.try_send(peer, record, Span::EMPTY)) {
            peers.queue_record(self.rank_of(peer), record);
        }
    }

    pub(crate) fn reserve(&mut self, requests: usize) {
        self.fragments.reserve(requests);
        self.single_copies.reserve(requests);
    }

    /// Acts on a record of a rendezvous, which is still the next in its ring.
    pub(crate) fn on_record(&mut self, requests: &mut Requests, peer: usize, record: Record) -> Result<(), Fault> {
        match record {
            Record::Matched { sender, offset } => self.on_matched(requests, peer, sender, offset),
            Record::Fin { sender } if requests.live(sender).is_some_and(|send| send.sending == Sending::RtsSent) => {
                self.end_sending(requests, peer, sender.index)
            }
            Record::Declined { sender } if requests.live(sender).is_some_and(|send| !send.swap) => {
                self.send_fragments_ahead(requests, peer, sender);
                Ok(())
            }
            Record::Fin { .. } | Record::Declined { .. } => Ok(()),
            Record::Wrap => {
                self.peers[peer].reader.wrap();
                Ok(())
            }
            Record::Fragment { sender, offset, len } => {
                let note = self.note(peer);
                let data = self
                    .slot_span(peer, note.slot.as_the_peer_names_it(), len)
                    .ok_or(Fault::Garbled(self.rank_of(peer)))?;
                self.on_fragment(requests, peer, Fragment { sender, note, offset, data })
            }
            _ => Err(Fault::Garbled(self.rank_of(peer))),
        }
    }

    #[inline(always)]
    pub(crate) fn is_streaming(&self) -> bool {
        self.fragments.is_streaming() || !self.single_copies.is_empty()
    }

    /// Moves the large messages on a little.
    pub(crate) fn stream(&mut self, requests: &mut Requests, peers: &mut Peers) -> Result<bool, Fault> {
        Ok(self.stream_fragments(requests)? | self.advance_single_copy(requests, peers)?)
    }

    pub(crate) fn set_cpu(&self, cpu: Option<u32>) {
        self.control.cpu.store(cpu.map_or(0, |cpu| cpu + 1), Ordering::Relaxed);
    }

    /// Whether `peer` may need this rank's CPU in order to run.
    #[inline]
    pub(crate) fn may_share_cpu(&self, peer: usize) -> bool {
        let (ours, theirs) =
            (self.control.cpu.load(Ordering::Relaxed), self.peers[peer].control.cpu.load(Ordering::Relaxed));
        ours == theirs || ours == 0 || theirs == 0
    }

    /// How many words [`active`](Self::active) has.
    #[inline(always)]
    pub(crate) fn active_words(&self) -> usize {
        self.peers.len().div_ceil(64)
    }

    /// The peers whose rings are polled, among the 64 of `word`.
    #[inline(always)]
    pub(crate) fn active(&self, word: usize) -> impl Iterator<Item = usize> + use<> {
        let count = self.peers.len();
        positions(word, self.control.active(word * 64).load(Ordering::Relaxed)).filter(move |&peer| peer < count)
    }

    pub(crate) fn is_active(&self, peer: usize) -> bool {
        self.active(peer / 64).any(|active| active == peer)
    }

    /// Now and then, puts the peers that have fallen silent aside.
    pub(crate) fn review(&mut self, now: Duration) {
        if now >= self.next_review {
            self.next_review = now + SILENCE;
            self.put_aside(|peer| {
                std::mem::replace(&mut peer.reviewed, peer.reader.position()) == peer.reader.position()
            });
        }
    }

    /// Stops polling the peers that are `silent`, and gives back the slots in hand for them.
    fn put_aside(&mut self, silent: impl Fn(&mut ShmPeer) -> bool) {
        for peer in 0..self.peers.len() {
            if !silent(&mut self.peers[peer]) {
                continue;
            }
            while let Some(slot) = self.peers[peer].hand.pop() {
                self.release_slot(peer, slot);
            }
            active::deactivate(&self.control.active(peer), 1 << (peer % 64), || {
                self.has_record(peer) || self.has_posting(peer)
            });
        }
    }

    /// Takes all peers for silent, since those of joining are not those of the program.
    pub(crate) fn forget_traffic(&mut self) {
        self.put_aside(|_| true);
    }

    /// Wakes those that sleep among the peers that have news.
    #[inline(always)]
    pub(crate) fn wake_peers(&mut self) {
        if self.has_news {
            self.wake_sleepers();
        }
    }

    #[inline(always)]
    fn note_news(&mut self, peer: usize) {
        self.has_news = true;
        self.to_notify[peer / 64 % self.to_notify.len()] |= 1 << (peer % 64);
    }

    fn wake_sleepers(&mut self) {
        handshake::after_publishing();
        self.has_news = false;
        for word in 0..self.active_words() {
            for peer in positions(word, std::mem::take(&mut self.to_notify[word % self.to_notify.len()])) {
                self.notify(&self.peers[peer]);
            }
        }
    }

    /// Follows a posting.
    pub(crate) fn notify_all(&self) {
        handshake::after_publishing();
        self.peers.iter().for_each(|peer| self.notify(peer));
    }

    /// Has `peer` poll this rank, and wakes it if it sleeps.
    #[inline(always)]
    fn notify(&self, ShmPeer { control, active_there: (active, bit), .. }: &ShmPeer) {
        active::activate(active, *bit);
        if handshake::take_sleeper(&control.sleeping) {
            self.ring_doorbell(control);
        }
    }

    #[cold]
    fn ring_doorbell(&self, peer: &ControlBlock) {
        self.doorbell.ring(peer.doorbell.load(Ordering::Acquire));
    }

    /// After saying that it sleeps, a rank looks for work once more.
    pub(crate) fn set_sleeping(&self, sleeping: bool) {
        handshake::announce(&self.control.sleeping, sleeping.into());
    }

    pub(crate) fn set_status(&mut self, status: RankState) {
        // A peer that sees the status looks for last records only in rings that are active.
        self.wake_peers();
        status.store(&self.control.status);
        let sleepers = self.peers.iter().filter(|peer| handshake::take_sleeper(&peer.control.sleeping));
        sleepers.for_each(|peer| self.ring_doorbell(&peer.control));
    }

    pub(crate) fn status(&self, peer: usize) -> RankState {
        RankState::load(&self.peers[peer].control.status)
    }

    /// Called at most once.
    pub(crate) fn publish_failure(&mut self, failure: &Failure) {
        let bytes = failure.encode();
        self.control.failure.set(0, bytes.len());
        Span::lend(&bytes, |bytes| bytes.copy_to(0, self.control.failure, 8, bytes.len()));
        self.set_status(RankState::Failed);
    }

    /// Why `peer` failed, if it has.
    pub(crate) fn failure(&self, peer: usize) -> Option<Failure> {
        let notice = (self.status(peer) == RankState::Failed).then_some(self.peers[peer].control.failure)?;
        Failure::decode(&notice.part(8, notice.get::<usize>(0).min(Failure::MAX_BYTES)).to_vec())
    }

    /// Notes the peers whose processes have ended, and gives the first that was still in the job.
    pub(crate) fn next_untimely_death(&mut self) -> Option<Rank> {
        let mut first = None;
        while let Some(peer) = self.deaths.next() {
            self.peers[peer].dead = true;
            first =
                first.or(matches!(self.status(peer), RankState::Running | RankState::Listening | RankState::Finished)
                    .then_some(peer));
        }
        first.map(|peer| self.rank_of(peer))
    }

    /// Readable when there is a death to tell.
    pub(crate) fn deaths_fd(&self) -> RawFd {
        self.deaths.as_fd().as_raw_fd()
    }

    pub(crate) fn allocate_shared(&mut self, len: usize) -> Result<Option<SharedBlock>, ResourceError> {
        self.heap.allocate(len)
    }
}
