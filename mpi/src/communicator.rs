//! A communicator: one group of ranks, or for an inter-communicator two, which the core sees as one.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use selvedge::MAX_TAG;
use selvedge::raw::{self, MatchKey, Rank, RawComm};

use crate::attached::Attached;
use crate::attributes::Attributes;
use crate::collective::Lists;
use crate::constants::*;
use crate::error::{Result, ensure, error};
use crate::handler::Handler;
use crate::handles::{Handle, Kind, Ref, Table};
use crate::members::Members;
use crate::runtime;
use crate::topology::Topology;

pub static COMMUNICATORS: Table<Communicator> = Table::new(Kind::Comm);

pub struct Communicator {
    /// Every rank, local or remote.
    pub all: RawComm,
    pub local: Arc<Members>,
    /// Whom ranks in calls refer to: the remote group if there is one, or else the local one.
    pub peers: Arc<Members>,
    /// This process among the local group.
    pub rank: usize,
    /// Where the peers start among `all`.
    pub first_peer: usize,
    /// For the library's own messages, which no receive of the program's may match.
    pub private_context: u64,
    handle: OnceLock<Handle>,
    /// `None` is the default, which is fatal.
    pub handler: Mutex<Option<Handler>>,
    pub name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
    pub topology: Option<Topology>,
    /// What is attached for buffered sends, and its size.
    pub buffer: Attached,
    /// Room for a collective's (send, receive) blocks.
    pub lists: Mutex<(Lists, Lists)>,
    /// Room for the shares of a reduce-scatter.
    pub shares: Mutex<Vec<usize>>,
}

impl Communicator {
    /// `None` if this process is not in `local`.
    fn within(world: &RawComm, context: u64, local: Arc<Members>, remote: Option<Arc<Members>>) -> Option<Self> {
        let rank = local.position(world.rank() as Rank)?;
        let (groups, first_peer) = match &remote {
            None => (vec![&local], 0),
            Some(remote) if local.ranks[0] < remote.ranks[0] => (vec![&local, remote], local.len()),
            Some(remote) => (vec![remote, &local], 0),
        };
        let members: Vec<_> = groups.iter().flat_map(|group| group.iter()).map(|member| member as usize).collect();
        let all = world.subgroup(context, &members)?;
        Some(Self {
            private_context: all.new_context(),
            all,
            peers: remote.unwrap_or_else(|| local.clone()),
            local,
            rank,
            first_peer,
            handle: OnceLock::new(),
            handler: Mutex::default(),
            name: Mutex::default(),
            attributes: Attributes::default(),
            topology: None,
            buffer: Mutex::default(),
            lists: Mutex::default(),
            shares: Mutex::default(),
        })
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    pub fn predefined(world: &RawComm) -> (Self, Self) {
        let named = |handle, name: &str, context, members| {
            let comm = Self::within(world, context, members, None).expect("a process is in both");
            Self { handle: OnceLock::from(handle), name: Mutex::new(name.into()), ..comm }
        };
        let everyone = named(COMM_WORLD, "MPI_COMM_WORLD", world.new_context(), Members::new(world.members().to_vec()));
        // It differs between ranks, so that any one of them can draw contexts from it for a group.
        let own_context = world.context_among(&[world.rank()]);
        (everyone, named(COMM_SELF, "MPI_COMM_SELF", own_context, Members::new([world.rank() as Rank])))
    }

    /// Makes a communicator that inherits this one's handler. It is null on a process outside `local`.
    pub fn child(
        &self,
        context: u64,
        local: Arc<Members>,
        remote: Option<Arc<Members>>,
        topology: Option<Topology>,
    ) -> Result<Handle> {
        if remote.as_ref().is_some_and(|remote| remote.len() == 0) {
            return Ok(COMM_NULL);
        }
        let world = raw::core(&runtime::get()?.everyone);
        let Some(child) = Self::within(world, context, local, remote) else { return Ok(COMM_NULL) };
        let child = Arc::new(Self { handler: Mutex::new(self.handler.lock().clone()), topology, ..child });
        let handle = COMMUNICATORS.insert(child.clone())?;
        Ok(*child.handle.get_or_init(|| handle))
    }

    /// Makes the communicator in which the rank `order[i]` of this one is rank `i`, with the topology that it has there.
    pub fn reordered(&self, context: u64, order: &[usize], topology: impl FnOnce(usize) -> Topology) -> Result<Handle> {
        let Some(rank) = order.iter().position(|&old| old == self.rank) else { return Ok(COMM_NULL) };
        self.child(context, Members::new(order.iter().map(|&old| self.local.ranks[old])), None, Some(topology(rank)))
    }

    #[inline(always)]
    pub fn of(handle: Handle) -> Result<Ref<Self>> {
        let runtime = runtime::get()?;
        match handle {
            COMM_WORLD => Ok(Ref::Predefined(&runtime.world)),
            COMM_SELF => Ok(Ref::Predefined(&runtime.alone)),
            _ => COMMUNICATORS.get(handle).map(Ref::Made),
        }
    }

    pub fn handle(&self) -> Handle {
        self.handle.get().copied().unwrap_or(COMM_NULL)
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        !Arc::ptr_eq(&self.local, &self.peers)
    }

    pub fn remote(&self) -> Option<Arc<Members>> {
        self.is_inter().then(|| self.peers.clone())
    }

    /// Fails unless it is, or is not, an inter-communicator.
    pub fn require_inter(&self, inter: bool) -> Result {
        let (needed, given) = if inter { ("inter", "intra") } else { ("intra", "inter") };
        ensure!(
            self.is_inter() == inter,
            ERR_COMM,
            "this call needs an {needed}-communicator, not an {given}-communicator"
        );
        Ok(())
    }

    /// Where a message goes, or with `receiving`, what a receive accepts. `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn key(&self, rank: i32, tag: i32, receiving: bool) -> Result<Option<MatchKey>> {
        let tag = if receiving && tag == ANY_TAG { MatchKey::ANY_TAG } else { checked_tag(tag)? };
        let peer = match self.peers.ranks.get(rank as usize) {
            Some(&peer) => peer,
            None if receiving && rank == ANY_SOURCE => MatchKey::ANY_PEER,
            None if rank == PROC_NULL => return Ok(None),
            None => self.peers.member(rank)?,
        };
        Ok(Some(MatchKey { context: self.all.context(), tag, peer }))
    }
}

#[inline(always)]
pub fn checked_tag(tag: i32) -> Result<u64> {
    u64::try_from(tag).map_err(move |_| error!(ERR_TAG, "the tag {tag} is negative; tags go from 0 to {MAX_TAG}"))
}
