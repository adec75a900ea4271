//! What is kept for each of the host's communicators, as one of its attributes.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use selvedge::raw::{self, RawComm};

use crate::constants::UNDEFINED;
use crate::contest::Contest;
use crate::host::{Handle, Host, out};
use crate::runtime::Runtime;
use crate::shared::lists::Lists;
use crate::summary::Verdict;

/// How many have been freed. The host gives their handles to new ones.
static FREED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// A handle, its state, and `FREED` when that was looked up: asking the host would be a tenth of a small call.
    static RECENT: [Cell<(usize, usize, u64)>; 16] = const { [const { Cell::new((0, 0, u64::MAX)) }; 16] };
}

pub struct Communicator {
    pub handle: Handle,
    /// The world's rank for each of its own.
    pub ranks: Vec<usize>,
    /// Why no call on it is taken.
    pub declined: Option<Verdict>,
    pub in_shared_memory: bool,
    pub contests: Vec<Option<Box<Contest>>>,
    core: Option<Core>,
}

/// Selvedge's side of a communicator, with room for a call's lists.
pub struct Core {
    pub comm: RawComm,
    pub lists: (Lists, Lists),
    pub shares: Vec<usize>,
}

extern "C" fn copy_nothing(_: usize, _: i32, _: usize, _: usize, _: usize, copied: &mut i32) -> i32 {
    *copied = 0;
    0
}

extern "C" fn delete(_: usize, _: i32, state: Box<Communicator>, _: usize) -> i32 {
    FREED.fetch_add(1, Ordering::Release);
    drop(state);
    0
}

pub fn new_key(host: &Host) -> i32 {
    let (mut key, [copy, delete]) =
        (0, [copy_nothing as *const (), delete as *const ()].map(|it| it.expose_provenance()));
    host.mpi.Comm_create_keyval.call([copy, delete, out(&mut key), 0]);
    key
}

fn world_ranks(host: &Host, comm: Handle) -> Vec<i32> {
    let mut own = Vec::from_iter(0..host.ask(host.mpi.Comm_size, comm) as i32);
    let (mut ranks, mut groups) = (own.clone(), [comm, host.world].map(|comm| host.ask(host.mpi.Comm_group, comm)));
    host.mpi.Group_translate_ranks.call([groups[0], ranks.len(), out(&mut own[..]), groups[1], out(&mut ranks[..])]);
    for group in &mut groups {
        host.mpi.Group_free.call([out(group)]);
    }
    ranks
}

impl Communicator {
    /// `None` if the host knows no such communicator.
    ///
    /// # Safety
    /// It is used for one collective call. MPI lets no other thread make one on it meanwhile, or free it.
    #[inline(always)]
    pub unsafe fn of<'a>(runtime: &Runtime, handle: Handle) -> Option<&'a mut Self> {
        let (freed, place) = (FREED.load(Ordering::Acquire), handle.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60);
        let state = RECENT.with(|recent| match recent[place].get() {
            (known, state, then) if (known, then) == (handle.0, freed) => Some(state),
            _ => Self::look_up(runtime, handle).inspect(|&state| recent[place].set((handle.0, state, freed))),
        })?;
        // SAFETY: it is a live attribute's box, and the caller's promise.
        Some(unsafe { &mut *std::ptr::with_exposed_provenance_mut(state) })
    }

    #[cold]
    fn look_up(runtime: &Runtime, handle: Handle) -> Option<usize> {
        let (host, key, mut state, mut found) = (runtime.host, runtime.key as usize, 0, 0i32);
        if handle == host.no_comm || host.mpi.Comm_get_attr.call([handle.0, key, out(&mut state), out(&mut found)]) != 0
        {
            return None;
        }
        if found == 0 {
            state = Box::into_raw(Box::new(Self::new(runtime, handle))).expose_provenance();
            host.mpi.Comm_set_attr.call([handle.0, key, state]);
        }
        Some(state)
    }

    fn new(runtime: &Runtime, handle: Handle) -> Self {
        let (host, world) = (runtime.host, raw::core(&runtime.everyone));
        let ranks = world_ranks(host, handle);
        let declined = match ranks.len() {
            _ if host.ask(host.mpi.Comm_test_inter, handle) != 0 => Some(Verdict::Intercommunicator),
            _ if ranks.contains(&UNDEFINED) => Some(Verdict::OtherJob),
            len => (len == 1).then_some(Verdict::OneRank),
        };
        let ranks = Vec::from_iter(ranks.into_iter().map(|rank| rank as usize));
        let is_near = |&rank: &usize| world.layout().node_of(rank) == world.layout().node_of(world.rank());
        let in_shared_memory = declined.is_none() && world.settings().shm && ranks.iter().all(is_near);
        Self { handle, ranks, declined, in_shared_memory, contests: Vec::new(), core: None }
    }

    /// Made at the first call that is taken, so that a communicator which lives for a few calls costs no message.
    #[inline(always)]
    pub fn core(&mut self, runtime: &Runtime) -> &mut Core {
        self.core.get_or_insert_with(|| Core::new(runtime, self.handle, &self.ranks))
    }
}

impl Core {
    /// Its first rank names the context, since threads may first use their communicators in any order.
    #[cold]
    fn new(runtime: &Runtime, handle: Handle, ranks: &[usize]) -> Self {
        static NAMED: AtomicU64 = AtomicU64::new(0);
        let (host, world) = (runtime.host, raw::core(&runtime.everyone));
        let number = NAMED.fetch_add(1, Ordering::Relaxed) * world.members().len() as u64 + world.rank() as u64;
        let mut context = 1 << 62 | number << 1;
        host.mpi.Bcast.call([out(&mut context), size_of::<u64>(), host.byte.0, 0, handle.0]);
        let comm = world.subgroup(context, ranks).expect("a rank is in the communicator that it calls on");
        Self { comm, lists: Default::default(), shares: Vec::new() }
    }
}
