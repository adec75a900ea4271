//! The shared-memory transport: records and fragments between the ranks of one node, through shared memory.
//!
//! Here a *peer* is a position among the node's other ranks.

pub(crate) mod copy;
#[cfg(feature = "sim")]
mod damage;
mod deaths;
mod distance;
pub(crate) mod doorbell;
pub(crate) mod fragments;
mod handshake;
mod heap;
mod offer;
mod pool;
mod ring;
mod segment;
mod single_copy;

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use deaths::Deaths;
pub(crate) use deaths::has_ended;
use distance::Gauge;
use heap::Heap;
pub(crate) use heap::{SharedBlock, VIEW_BYTES};
use pool::Pool;
pub(crate) use pool::{MOST_SLOTS_FOR_A_PEER, SLOT_BYTES};
use ring::{LINE_BYTES, Reader, Writer};
use segment::{Channel, ControlBlock, Geometry, Segment};

use crate::queue::Worklist;
use crate::sync::{AtomicU32, Ordering};
use crate::transport::shm::doorbell::Doorbell;
use crate::wire::{Envelope, Header, Record};
use crate::{Failure, Rank, ResourceError, Span};

const FLAG_BYTES: usize = 8;
const PREFIX_BYTES: usize = FLAG_BYTES + Header::BYTES;
/// In a stream of small records, a line takes as long to come as about this many bytes of them take to handle.
const LOOK_AHEAD_BYTES: usize = 4 * LINE_BYTES;

/// The ranks of one node, this one among them.
#[derive(Debug)]
pub struct ShmConfig {
    /// Each one's rank and process id, in the same order on all.
    pub members: Vec<(Rank, i32)>,
    /// An empty memfd that all of them hold.
    pub memory: OwnedFd,
}

/// How far a rank is in its life, as its neighbours see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RankState {
    Running,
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
        let all = [Self::Running, Self::Finished, Self::Left, Self::Closed];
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
    gauge: Gauge,
}

pub(crate) struct ShmTransport {
    links: Vec<ShmPeer>,
    control: ControlBlock,
    pool: Pool,
    heap: Heap,
    deaths: Deaths,
    doorbell: Arc<Doorbell>,
    /// Peers that have news since their sleep was last checked.
    to_notify: Worklist,
    largest_payload: usize,
    /// How long a load from memory takes.
    memory_ticks: u64,
    _segment: Segment,
}

/// Where a payload starts in its record, and the record's length. Only a payload that fits shares the first line,
/// since the reader polls that line while the rest is written.
#[inline]
fn record_layout(payload_bytes: usize) -> (usize, usize) {
    if payload_bytes <= LINE_BYTES - PREFIX_BYTES {
        (PREFIX_BYTES, LINE_BYTES)
    } else {
        (LINE_BYTES, LINE_BYTES + payload_bytes.next_multiple_of(LINE_BYTES))
    }
}

/// Whether a record stands for enough bytes that it matters how they are written.
#[inline(always)]
fn is_large(record: Record, payload: Span) -> bool {
    payload.len() >= 2 << 10 || matches!(record, Record::Fragment { .. } | Record::Rts(_))
}

impl ShmTransport {
    pub(crate) fn new(
        rank: Rank,
        neighbours: ShmConfig,
        key: u64,
        doorbell: Arc<Doorbell>,
    ) -> Result<Self, ResourceError> {
        let ShmConfig { members, memory } = neighbours;
        let me = members.iter().position(|member| member.0 == rank);
        let me = me.ok_or_else(|| ResourceError(format!("rank {rank} is not among its node's ranks")))?;
        let geometry = Geometry::new(members.len());
        let heap = Heap::new(memory, geometry, me)?;
        let segment = Segment::map(heap.file().as_fd(), geometry)?;
        let others = || members.iter().enumerate().filter(|&(index, _)| index != me);
        let links: Vec<ShmPeer> = others()
            .map(|(index, &(rank, _))| ShmPeer {
                rank,
                control: segment.control(index),
                outbound: segment.channel(me, index),
                writer: Writer::new(geometry.ring_capacity, key),
                inbound: segment.channel(index, me),
                reader: Reader::new(geometry.ring_capacity, key),
                gauge: Gauge::default(),
            })
            .collect();
        let control = segment.control(me);
        control.doorbell.store(doorbell.name(), Ordering::Release);
        Ok(Self {
            control,
            pool: Pool::new(links.len()),
            heap,
            deaths: Deaths::new(others().map(|(_, member)| member.1))?,
            doorbell,
            to_notify: Worklist::new(links.len()),
            largest_payload: ring::largest_record(geometry.ring_capacity) - LINE_BYTES,
            memory_ticks: crate::transport::shm::copy::memory_ticks(),
            links,
            _segment: segment,
        })
    }

    #[inline]
    pub(crate) fn peer_count(&self) -> usize {
        self.links.len()
    }

    #[inline]
    pub(crate) fn rank_of(&self, peer: usize) -> Rank {
        self.links[peer].rank
    }

    pub(crate) fn largest_payload(&self) -> usize {
        self.largest_payload
    }

    /// Whether a line reaches the peer sooner through memory than from this core's cache.
    #[inline]
    pub(crate) fn is_cross_cache(&self, peer: usize) -> bool {
        self.links[peer].outbound.far.load(Ordering::Relaxed) != 0
    }

    /// False if the peer's ring is full.
    #[inline(always)]
    pub(crate) fn try_send(&mut self, peer: usize, record: Record, payload: Span) -> bool {
        let ShmPeer { outbound, writer, gauge, .. } = &mut self.links[peer];
        let (payload_offset, record_bytes) = record_layout(payload.len());
        let Some(offset) = writer.reserve(record_bytes, &outbound.read) else { return false };
        let room = outbound.ring.part(offset + payload_offset, payload.len());
        if is_large(record, payload) {
            gauge.before_sending(outbound);
            payload.copy_for_peer(
                0,
                room,
                payload.len(),
                payload.len() > LINE_BYTES && outbound.far.load(Ordering::Relaxed) != 0,
            );
        } else {
            payload.copy_to(0, room, 0, payload.len());
        }
        Header::new(record, payload).write(outbound.ring, offset + FLAG_BYTES);
        writer.publish(record_bytes, &outbound.flag(offset));
        // The next records need then not wait for their lines.
        for ahead in [0, LOOK_AHEAD_BYTES].into_iter().take(if record_bytes == LINE_BYTES { 2 } else { 1 }) {
            if let Some(line) = writer.free_offset(ahead).and_then(|offset| outbound.ring.part(offset, 0).contiguous())
            {
                crate::transport::shm::copy::claim_line(line);
            }
        }
        self.to_notify.add(peer as Rank);
        true
    }

    /// Fetches a line some records past the next from `peer`, for a reader that is behind.
    #[inline(always)]
    pub(crate) fn read_ahead(&self, peer: usize) {
        let ShmPeer { inbound, reader, .. } = &self.links[peer];
        if let Some(line) = inbound.ring.part(reader.offset(), 0).contiguous() {
            crate::transport::shm::copy::fetch_line(line.wrapping_add(LOOK_AHEAD_BYTES));
        }
    }

    /// The whole messages that come next from `peer`.
    pub(crate) fn upcoming(&self, peer: usize) -> impl Iterator<Item = Envelope> {
        let (inbound, mut reader) = (&self.links[peer].inbound, self.links[peer].reader.clone());
        std::iter::from_fn(move || {
            let header = reader
                .is_ready(&inbound.flag(reader.offset()))
                .then(|| inbound.ring.get::<Header>(reader.offset() + FLAG_BYTES))?;
            header.eager().inspect(|envelope| reader.skip(record_layout(envelope.len).1))
        })
    }

    pub(crate) fn set_cpu(&self, cpu: Option<u32>) {
        self.control.cpu.store(cpu.map_or(0, |cpu| cpu + 1), Ordering::Relaxed);
    }

    /// Whether `peer` may need this rank's CPU in order to run.
    #[inline]
    pub(crate) fn may_share_cpu(&self, peer: usize) -> bool {
        let (ours, theirs) =
            (self.control.cpu.load(Ordering::Relaxed), self.links[peer].control.cpu.load(Ordering::Relaxed));
        ours == theirs || ours == 0 || theirs == 0
    }

    #[inline(always)]
    pub(crate) fn has_record(&self, peer: usize) -> bool {
        let ShmPeer { inbound, reader, .. } = &self.links[peer];
        reader.is_ready(&inbound.flag(reader.offset()))
    }

    /// Looks for a record up to `polls` times, with a pause after each if it is to be `gentle`.
    #[inline(always)]
    pub(crate) fn await_record(&self, peer: usize, polls: u32, gentle: bool) -> bool {
        let ShmPeer { inbound, reader, .. } = &self.links[peer];
        let flag = inbound.flag(reader.offset());
        (0..polls).any(|_| reader.is_ready(&flag) || (gentle && (std::hint::spin_loop(), false).1))
    }

    /// The record that [`has_record`](Self::has_record) saw, until it is consumed. `None` if it is malformed.
    #[inline(always)]
    pub(crate) fn record(&self, peer: usize) -> Option<(Record, Span)> {
        self.header(peer).and_then(|(header, payload)| Some((header.record()?, payload)))
    }

    /// The same, if it is a whole message.
    #[inline(always)]
    pub(crate) fn eager_record(&self, peer: usize) -> Option<(Envelope, Span)> {
        let (header, payload) = self.header(peer)?;
        Some((header.eager()?, payload))
    }

    #[inline(always)]
    fn header(&self, peer: usize) -> Option<(Header, Span)> {
        let ShmPeer { inbound, reader, .. } = &self.links[peer];
        let header: Header = inbound.ring.get(reader.offset() + FLAG_BYTES);
        let len = Some(header.payload_bytes as usize).filter(|&len| len <= self.largest_payload)?;
        Some((header, inbound.ring.part(reader.offset() + record_layout(len).0, len)))
    }

    #[inline(always)]
    pub(crate) fn consume(&mut self, peer: usize, record: Record, payload: Span) {
        let ShmPeer { inbound, reader, gauge, .. } = &mut self.links[peer];
        if is_large(record, payload) {
            gauge.after_receiving(inbound, self.memory_ticks);
        }
        if reader.consume(record_layout(payload.len()).1, &inbound.read) {
            self.to_notify.add(peer as Rank);
        }
    }

    /// A slot of this rank's pool, if the record that tells of it will fit too.
    pub(crate) fn take_slot(&mut self, peer: usize, ready: bool) -> Option<(u32, Span)> {
        let ShmPeer { outbound, writer, .. } = &mut self.links[peer];
        writer.reserve(LINE_BYTES, &outbound.read)?;
        let slot = self.pool.take(peer, ready, &self.control.released)?;
        Some((slot, self.control.pool.part(slot as usize * SLOT_BYTES, SLOT_BYTES)))
    }

    /// A fragment in the peer's pool, if there can be such a one.
    pub(crate) fn fragment(&self, peer: usize, slot: u32, len: usize) -> Option<Span> {
        let valid = (slot as usize) < pool::SLOTS && len <= SLOT_BYTES;
        valid.then(|| self.links[peer].control.pool.part(slot as usize * SLOT_BYTES, len))
    }

    pub(crate) fn release_slot(&mut self, peer: usize, slot: u32) {
        pool::release(&self.links[peer].control.released, slot);
        self.to_notify.add(peer as Rank);
    }

    /// Wakes those that sleep among the peers that have news.
    #[inline(always)]
    pub(crate) fn wake_peers(&mut self) {
        if !self.to_notify.is_empty() {
            self.wake_to_notify();
        }
    }

    fn wake_to_notify(&mut self) {
        handshake::after_publishing();
        for position in (0..self.to_notify.len()).rev() {
            let control = &self.links[self.to_notify.take(position) as usize].control;
            if handshake::take_sleeper(&control.sleeping) {
                self.doorbell.ring(control.doorbell.load(Ordering::Acquire));
            }
        }
    }

    /// After saying that it sleeps, a rank looks for work once more.
    pub(crate) fn set_sleeping(&self, sleeping: bool) {
        handshake::announce(&self.control.sleeping, sleeping.into());
    }

    pub(crate) fn set_status(&mut self, status: RankState) {
        status.store(&self.control.status);
        (0..self.links.len()).for_each(|peer| self.to_notify.add(peer as Rank));
        self.wake_peers();
    }

    pub(crate) fn status(&self, peer: usize) -> RankState {
        RankState::load(&self.links[peer].control.status)
    }

    /// Called at most once.
    pub(crate) fn publish_failure(&mut self, failure: &Failure) {
        let bytes = failure.encode();
        self.control.failure.set(0, bytes.len());
        Span::lend(&bytes, |bytes| bytes.copy_to(0, self.control.failure, 8, bytes.len()));
        self.set_status(RankState::Failed);
    }

    /// Why a peer whose status is [`RankState::Failed`] failed.
    pub(crate) fn failure(&self, peer: usize) -> Option<Failure> {
        let control = self.links[peer].control.failure;
        Failure::decode(&control.part(8, control.get::<usize>(0).min(Failure::MAX_BYTES)).to_vec())
    }

    /// A peer whose process has ended, in whatever status. Each is told once.
    pub(crate) fn next_death(&mut self) -> Option<usize> {
        self.deaths.next()
    }

    /// Readable when there is a death to tell.
    pub(crate) fn deaths_fd(&self) -> RawFd {
        self.deaths.as_fd().as_raw_fd()
    }

    pub(crate) fn allocate_shared(&mut self, len: usize) -> Result<Option<SharedBlock>, ResourceError> {
        self.heap.allocate(len)
    }

    pub(crate) fn is_shared_range(&self, place: u64, len: usize) -> bool {
        self.heap.holds(place, len)
    }

    /// Lends part of a buffer that `peer` offered. False if the offer was withdrawn, so that what was read is void.
    pub(crate) fn read_direct(
        &mut self,
        (peer, place, len): (usize, u64, usize),
        read: impl FnOnce(Span),
    ) -> Result<bool, ResourceError> {
        let view = self.heap.view(place, len)?;
        Ok(offer::read(&self.links[peer].control.status, || read(view)))
    }

    /// The same for writing, which happens only if the offer stands.
    pub(crate) fn write_direct(
        &mut self,
        (peer, place, len): (usize, u64, usize),
        write: impl FnOnce(Span),
    ) -> Result<bool, ResourceError> {
        let view = self.heap.view(place, len)?;
        let ShmPeer { control, outbound, .. } = &self.links[peer];
        Ok(offer::write(&control.status, &outbound.writing, || write(view)))
    }

    /// Whether `peer` may be writing to this rank's memory. Once this rank has withdrawn its offers, false is final.
    pub(crate) fn is_writing_here(&self, peer: usize) -> bool {
        offer::is_being_written(&self.links[peer].inbound.writing)
    }
}
