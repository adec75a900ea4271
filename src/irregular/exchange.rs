//! The sparse exchange: long payloads go straight to their destinations, while [`routing`](super::routing) tells those
//! what to receive.

use std::cell::Cell;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use selvedge_fabric::{FailureKind, MatchKey};
use smallvec::SmallVec;

use super::routing::{Lists, Notice, Round, notices};
use crate::error::Cause;
use crate::messages::Action;
use crate::{Comm, Error, ErrorKind, Result, scope};

const CALL: &str = "exchange";
/// Stall reports spell it out.
const TAG: u64 = u64::from_be_bytes(*b"exchange");

/// A list of notices up to this long is received without asking for its length. A longer one follows its length, which
/// is shorter than any notice.
const LIST_BYTES: usize = 2048;
/// Lists up to this long keep their memory for the next call.
const KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static SPARE: Cell<(Vec<u8>, Lists)> = Cell::default();
}

/// One call, whose messages have a context of their own for notices and another for payloads.
struct Exchange<'a> {
    comm: &'a Comm,
    context: u64,
}

impl Comm {
    /// Sends each of `messages` to the rank that it names, and gives all that were sent to this rank, each with its
    /// source. It is a collective call, in which no rank need know who sends to it.
    ///
    /// The result is ordered by source, and then as that source listed them. A rank may name any rank, itself included,
    /// any number of times, and an empty message arrives as one. The call costs a rank 1.5 log2 P short messages, and
    /// one for each payload of over 256 bytes. It takes no memory for the ranks that it has nothing to do with.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// let arrived = world.exchange([(0, vec![world.rank(); 2])])?;
    /// if world.rank() == 0 {
    ///     assert!(arrived.into_iter().eq((0..world.size()).map(|source| (source, vec![source; 2]))));
    /// }
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    ///
    /// # Errors
    /// Any error fails the job, since other ranks' notices pass through this one: a destination that is no rank, a
    /// message that is no whole number of `T`, or one that memory cannot hold.
    #[doc(alias("sparse", "NBX"))]
    pub fn exchange<T: Pod + Send + Sync, D: AsRef<[T]>>(
        &self,
        messages: impl IntoIterator<Item = (usize, D)>,
    ) -> Result<Vec<(usize, Vec<T>)>> {
        let mut arrived = Vec::new();
        self.exchange_into(messages, &mut arrived).map(|()| arrived)
    }

    /// An [`exchange`](Self::exchange) whose result replaces `arrived`, and reuses its memory. In a loop that spares
    /// long messages their page faults, which cost several times as much as their transfer.
    pub fn exchange_into<T: Pod + Send + Sync, D: AsRef<[T]>>(
        &self,
        messages: impl IntoIterator<Item = (usize, D)>,
        arrived: &mut Vec<(usize, Vec<T>)>,
    ) -> Result<()> {
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let messages: SmallVec<[_; 8]> = messages.into_iter().collect();
        let exchange = Exchange { comm: self, context: self.core().context_for_own_messages() };
        exchange
            .run(messages.iter().map(|(to, data)| (*to, cast_slice(data.as_ref()))), arrived)
            .inspect_err(|_| arrived.clear())
    }

    /// Fails the job for the sake of ranks that would wait for this one, unless it has failed already.
    #[cold]
    pub(crate) fn fail_job(&self, error: Error) -> Error {
        let kind = match error.kind() {
            ErrorKind::PeerFinished => FailureKind::Finished,
            ErrorKind::Resource => FailureKind::Local,
            _ => FailureKind::Disagreement,
        };
        let culprit = error.culprit().map_or(self.core().members()[self.rank()], |rank| rank as _);
        self.worker().lock().fail(kind, culprit, error.to_string());
        error.made_fatal(culprit)
    }
}

impl Exchange<'_> {
    fn key(&self, rank: usize, payload: bool) -> MatchKey {
        MatchKey { context: self.context ^ u64::from(payload) << 1, tag: TAG, peer: self.comm.core().members()[rank] }
    }

    fn error(&self, cause: impl Into<Cause>) -> Error {
        self.comm.error(CALL, cause)
    }

    fn run<'m, T: Pod + Send + Sync>(
        &self,
        messages: impl Iterator<Item = (usize, &'m [u8])>,
        arrived: &mut Vec<(usize, Vec<T>)>,
    ) -> Result<()> {
        let (mut held, mut lists) = SPARE.take();
        held.clear();
        let done = scope(|scope| {
            let whole = || {
                let mut sends = Vec::new();
                for (to, data) in messages {
                    self.comm.member(to).map_err(|cause| self.error(cause))?;
                    let notice = Notice::new(self.comm.rank(), to, data);
                    notice.write(&mut held);
                    if notice.payload.is_none() {
                        sends.push(self.comm.start_message(
                            CALL,
                            Action::Send,
                            Ok(self.key(to, true)),
                            scope.lend(data),
                        )?);
                    }
                }
                Round::all(self.comm.size()).try_for_each(|round| self.pass_on(round, &mut held, &mut lists))?;
                self.collect(&held, arrived)?;
                sends.into_iter().try_for_each(|send| send.wait().map(drop))?;
                Ok(())
            };
            // Inside the scope, which would otherwise wait for sends that nobody will receive.
            whole().map_err(|error| self.comm.fail_job(error))
        });
        if held.capacity() + lists.iter().map(Vec::capacity).sum::<usize>() <= KEPT_BYTES {
            SPARE.set((held, lists));
        }
        done
    }

    /// Trades the notices that must move in `round` for those that move to this rank.
    fn pass_on(&self, round: Round, held: &mut Vec<u8>, lists: &mut Lists) -> Result<()> {
        round.deal(self.comm.rank(), held, lists);
        std::mem::swap(held, &mut lists[0]);
        let (partners, lens) =
            (round.partners(self.comm.rank()), lists.each_ref().map(|list| list.len().to_le_bytes()));
        scope(|scope| {
            let mut trade = || {
                let mut sends = Vec::new();
                for (((to, _), list), len) in partners.clone().zip(&lists[1..]).zip(&lens[1..]) {
                    for part in (list.len() > LIST_BYTES).then_some(&len[..]).into_iter().chain([&list[..]]) {
                        let send =
                            self.comm.start_message(CALL, Action::Send, Ok(self.key(to, false)), scope.lend(part))?;
                        sends.extend(send.id().is_some().then_some(send));
                    }
                }
                self.comm.worker().lock().flush();
                for (_, from) in partners.clone() {
                    let start = held.len();
                    self.append(from, LIST_BYTES, held)?;
                    if let Ok(len) = held[start..].try_into() {
                        held.truncate(start);
                        self.append(from, usize::from_le_bytes(len), held)?;
                    }
                }
                sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
            };
            trade().map_err(|error| self.comm.fail_job(error))
        })
    }

    /// Receives up to `most_bytes` onto the end of `held`.
    fn append(&self, from: usize, most_bytes: usize, held: &mut Vec<u8>) -> Result<()> {
        let start = held.len();
        held.try_reserve(most_bytes).map_err(|_| self.no_memory(most_bytes))?;
        held.resize(start + most_bytes, 0);
        // SAFETY: the bytes are borrowed until it returns.
        let status = unsafe { self.comm.raw().recv(self.key(from, false), &raw mut held[start..]) };
        held.truncate(start + status.map_err(|error| self.error(error))?.len);
        Ok(())
    }

    /// The messages that the notices in `held` tell of.
    fn collect<T: Pod + Send + Sync>(&self, held: &[u8], arrived: &mut Vec<(usize, Vec<T>)>) -> Result<()> {
        let mut receives = Vec::new();
        arrived.resize_with(notices(held).count(), Default::default);
        for (at, Notice { source, len_bytes, payload, .. }) in notices(held).enumerate() {
            let key = self.key(source, true);
            let found = selvedge_fabric::Status { peer: key.peer, tag: 0, len: len_bytes };
            let count = self.comm.status(found, size_of::<T>()).map_err(|cause| self.error(cause))?.count::<T>();
            let mut data = std::mem::take(&mut arrived[at].1);
            if data.capacity() < count {
                data = bytemuck::allocation::try_zeroed_vec(count).map_err(|()| self.no_memory(len_bytes))?;
            }
            data.resize(count, T::zeroed());
            match payload {
                Some(payload) => cast_slice_mut(&mut data).copy_from_slice(payload),
                None => {
                    let receive = self.comm.start_message(CALL, Action::Receive, Ok(key), std::mem::take(&mut data))?;
                    receives.push((at, receive));
                }
            }
            arrived[at] = (source, data);
        }
        for (at, receive) in receives {
            arrived[at].1 = receive.wait()?;
        }
        arrived.sort_by_key(|&(source, _)| source);
        Ok(())
    }

    fn no_memory(&self, len_bytes: usize) -> Error {
        self.error(Cause::new(ErrorKind::Resource, format_args!("no memory for a message of {len_bytes} bytes")))
    }
}
