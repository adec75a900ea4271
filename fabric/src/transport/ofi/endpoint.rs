//! Carries transfers over one libfabric endpoint.

use std::ffi::{c_char, c_int, c_void};
use std::mem::{self, MaybeUninit};

use selvedge_libfabric_sys::*;

use super::addresses::Addresses;
use super::contexts::{Contexts, Direction, Operation};
use super::fault::{Faults, memlock_limit_bytes};
use super::objects::Objects;
use super::offer::{Info, text};
use super::regions::Regions;
use super::{OpenOptions, environment, strict};
use crate::Rank;
use crate::endpoint::*;

const POLL_BATCH: usize = 64;
/// A little more than rxm's first send and receive pools together.
const RXM_POOLS_BYTES: usize = 40 << 20;
/// The entries of rxm's completion queue for each rank of its universe, and of each connection's send queue.
const RXM_SENDS: usize = 128;

pub(super) struct FabricEndpoint {
    objects: Objects,
    regions: Regions,
    /// After `objects`, since a closing endpoint may still write to its contexts.
    contexts: Contexts,
    addresses: Addresses,
    /// How many sends, reads and writes may be in flight.
    most_sends: usize,
    limits: Limits,
    faults: Faults,
}

// SAFETY: FI_THREAD_DOMAIN lets any thread call, one at a time, which `&mut self` ensures; the domain is ours alone.
unsafe impl Send for FabricEndpoint {}

/// What an offer can carry.
pub(super) fn limits_of(offer: &Info) -> Limits {
    let message_bytes = offer.endpoint().max_msg_size.min(offer.provider().message_bytes());
    Limits {
        inject_bytes: if offer.provider().injects() { offer.inject_bytes().min(message_bytes) } else { 0 },
        message_bytes,
        packet_bytes: offer.provider().packet_bytes().min(message_bytes),
        packet_window: offer.provider().packet_window(),
        tag_bits: u64::BITS - offer.endpoint().mem_tag_format.leading_zeros(),
        remote_access: offer.remote_access,
        writes: offer.remote_access,
        needs_greeting: offer.provider().loses_first_packets(),
        pins: offer.provider().is_rdma(true) && offer.domain().mr_mode & (FI_MR_LOCAL | FI_MR_ALLOCATED) != 0,
    }
}

impl FabricEndpoint {
    pub fn open(offer: Info, request: &OpenOptions) -> Result<Self, EndpointError> {
        let faults = Faults { library: offer.library, provider: offer.provider() };
        let mut limits = limits_of(&offer);
        if limits.message_bytes < 1024 || limits.tag_bits < 16 {
            return Err(EndpointError::Local(format!("provider {} carries too little: {limits:?}", faults.provider.0)));
        }
        // With more peers than that queue was sized for, sends could overrun it. Only those that complete can be counted.
        let universe = environment::universe();
        let mut most_sends = usize::MAX;
        if faults.provider.core() == "verbs" && request.size > universe {
            (limits.inject_bytes, most_sends) = (0, RXM_SENDS * universe as usize);
        }
        // With a shared receive queue, verbs (1.17 to 2.6) reports a peer's write as a message, and its note is lost.
        // Without one it has not been tried, so it writes only if asked to.
        if faults.provider.core() == "verbs" {
            limits.writes &= request.remote_access == Some(true) && environment::has_unshared_receives();
        }
        let regions = Regions::new(offer.domain(), limits.remote_access, request);
        let objects = Objects::open(offer, request.size as usize, &faults)?;
        let mut endpoint = Self {
            addresses: Addresses::new(&objects, &faults, request.size as usize)?,
            objects,
            regions,
            contexts: Contexts::new(request.strict),
            most_sends,
            limits: if request.strict { strict::shrink(limits) } else { limits },
            faults,
        };
        if endpoint.faults.provider.core() == "verbs" && memlock_limit_bytes().is_some_and(|bytes| bytes < 256 << 20) {
            endpoint.check_room_to_pin()?;
        }
        Ok(endpoint)
    }

    /// rxm pins its pools at the first transfer, and if it cannot it may answer "try again" for ever.
    /// Only trying tells, since a privileged process is not held to its limit.
    fn check_room_to_pin(&mut self) -> Result<(), EndpointError> {
        let mut trial = vec![0_u8; RXM_POOLS_BYTES];
        // SAFETY: the bytes outlive the registration.
        let registration = unsafe { self.register(trial.as_mut_ptr(), trial.len(), Access::Packets) }?;
        self.deregister(registration);
        Ok(())
    }

    #[inline]
    fn destination(&mut self, peer: Rank) -> Result<fi_addr_t, EndpointError> {
        self.addresses.of(peer, &self.objects, &self.faults)
    }

    /// A provider may corrupt what is over its limits rather than refuse it.
    fn check_limits(&self, tag: u64, len_bytes: usize, limit_bytes: usize) -> Result<(), EndpointError> {
        let tag_bits = self.limits.tag_bits;
        if len_bytes > limit_bytes {
            Err(EndpointError::Local(format!("{len_bytes} bytes are over the provider's limit of {limit_bytes}")))
        } else if u64::BITS - tag.leading_zeros() > tag_bits {
            Err(EndpointError::Local(format!("wire tag {tag:#x} is over the provider's limit of {tag_bits} bits")))
        } else {
            Ok(())
        }
    }

    /// Posts an operation through `post`, which is the function `call` and takes the descriptor and the context.
    #[inline(always)]
    fn post(
        &mut self,
        call: &str,
        operation: Operation,
        (tag, memory): (u64, Registered),
        post: impl FnOnce(*mut fid_ep, *mut c_void, *mut c_void) -> isize,
    ) -> Result<Post, EndpointError> {
        self.check_limits(tag, memory.len_bytes(), self.limits.message_bytes)?;
        let descriptor = self.regions.descriptor(memory)?;
        if operation.direction == Direction::Send && self.contexts.in_flight(Direction::Send) >= self.most_sends {
            return Ok(Post::Retry);
        }
        let context = self.contexts.lend(operation);
        let code = post(self.objects.endpoint.as_ptr(), descriptor, context);
        if code != 0 {
            self.contexts.take_back(context);
        }
        self.outcome(call, operation.direction, code as c_int)
    }

    fn check_remote_access(&self) -> Result<(), EndpointError> {
        let refusal = || EndpointError::Local(format!("provider {} has no remote access", self.faults.provider.0));
        if self.limits.remote_access { Ok(()) } else { Err(refusal()) }
    }

    fn outcome(&self, call: &str, direction: Direction, code: c_int) -> Result<Post, EndpointError> {
        match code.saturating_abs() {
            0 => Ok(Post::Accepted),
            FI_EAGAIN => Ok(Post::Retry),
            FI_ENOMEM if self.completions_will_free_memory(direction) => Ok(Post::Retry),
            _ => Err(self.faults.transfer(call, code)),
        }
    }

    /// Some receives are always posted and may never complete, so they count only when they fill the queue (shm 1.17).
    fn completions_will_free_memory(&self, direction: Direction) -> bool {
        let enough = if direction == Direction::Send { 1 } else { self.objects.offer.receive_queue_size().max(1) };
        self.contexts.in_flight(direction) >= enough
    }

    /// Takes one failed operation off the queue. Its lengths are not to be trusted.
    #[cold]
    fn read_failure(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError> {
        let queue = self.objects.queue.as_ptr();
        // SAFETY: the entry is integers and pointers. A zero `err_data_size` makes the provider use its own buffer.
        let mut entry = Padded::<fi_cq_err_entry>::new(unsafe { mem::zeroed() });
        // SAFETY: the queue is open.
        match unsafe { fi_cq_readerr(queue, entry.as_ptr()) } as c_int {
            1.. => {}
            code if code == 0 || code == -FI_EAGAIN => return Ok(()),
            code => return Err(self.faults.local("fi_cq_readerr", code)),
        }
        let entry = entry.0;
        let operation = self.contexts.take_back(entry.op_context);
        let mut what = match operation.map(|operation| operation.direction) {
            Some(Direction::Send) if entry.flags & FI_RMA != 0 => "a remote access".to_owned(),
            Some(Direction::Send) => "a send".to_owned(),
            Some(Direction::Receive) => "a receive".to_owned(),
            None => "a transfer".to_owned(),
        };
        // The software providers only repeat the code.
        if self.faults.provider.is_rdma(true) && entry.prov_errno != 0 {
            let mut buffer = [0 as c_char; 256];
            // SAFETY: the entry is the last one read, and the buffer's last byte stays zero.
            let detail = unsafe { text(fi_cq_strerror(queue, &entry, buffer.as_mut_ptr(), buffer.len() - 1)) };
            what = format!("{what} ({detail})");
        }
        let error = self.faults.transfer(&what, entry.err);
        let Some(Operation { token, .. }) = operation else { return Err(error) };
        completions.push(Completion::of(token, Err(error)));
        Ok(())
    }
}

impl Endpoint for FabricEndpoint {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn address(&self) -> &[u8] {
        &self.addresses.own
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> Result<(), EndpointError> {
        self.addresses.store(peer, address, &self.faults)
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<Registration, EndpointError> {
        // SAFETY: the caller keeps the bytes mapped.
        unsafe { self.regions.register(&self.objects, &self.faults, (base, len), access) }
    }

    fn deregister(&mut self, registration: Registration) {
        self.regions.deregister(registration.handle());
    }

    fn inject(&mut self, peer: Rank, tag: u64, bytes: &[u8]) -> Result<Post, EndpointError> {
        self.check_limits(tag, bytes.len(), self.limits.inject_bytes)?;
        let to = self.destination(peer)?;
        // SAFETY: the endpoint is open, and the provider copies the bytes before it returns.
        let code = unsafe { fi_tinject(self.objects.endpoint.as_ptr(), bytes.as_ptr().cast(), bytes.len(), to, tag) };
        self.outcome("fi_tinject", Direction::Send, code as c_int)
    }

    unsafe fn send(&mut self, peer: Rank, tag: u64, data: Registered, token: u64) -> Result<Post, EndpointError> {
        let (to, operation) = (self.destination(peer)?, Operation { token, direction: Direction::Send });
        // SAFETY: the caller keeps the data, and the pool the context, until the completion.
        self.post("fi_tsend", operation, (tag, data), |endpoint, descriptor, context| unsafe {
            fi_tsend(endpoint, data.start().cast(), data.len_bytes(), descriptor, to, tag, context)
        })
    }

    unsafe fn recv(&mut self, tag: u64, into: Registered, token: u64) -> Result<Post, EndpointError> {
        let operation = Operation { token, direction: Direction::Receive };
        // SAFETY: the caller keeps the buffer, and the pool the context, until the completion.
        self.post("fi_trecv", operation, (tag, into), |endpoint, descriptor, context| unsafe {
            fi_trecv(endpoint, into.start().cast(), into.len_bytes(), descriptor, FI_ADDR_UNSPEC, tag, context)
        })
    }

    unsafe fn read(&mut self, peer: Rank, from: Remote, into: Registered, token: u64) -> Result<Post, EndpointError> {
        self.check_remote_access()?;
        let (source, operation) = (self.destination(peer)?, Operation { token, direction: Direction::Send });
        let (start, len) = (into.start().cast(), into.len_bytes());
        // SAFETY: as in `recv`; the endpoint has remote access.
        self.post("fi_read", operation, (0, into), |endpoint, descriptor, context| unsafe {
            fi_read(endpoint, start, len, descriptor, source, from.address, from.key, context)
        })
    }

    unsafe fn write(
        &mut self,
        peer: Rank,
        data: Registered,
        to: Remote,
        note: u32,
        token: u64,
    ) -> Result<Post, EndpointError> {
        self.check_remote_access()?;
        let (target, operation) = (self.destination(peer)?, Operation { token, direction: Direction::Send });
        let (start, len) = (data.start().cast(), data.len_bytes());
        // SAFETY: as in `send`; the endpoint has remote access.
        self.post("fi_writedata", operation, (0, data), |endpoint, descriptor, context| unsafe {
            fi_writedata(endpoint, start, len, descriptor, note.into(), target, to.address, to.key, context)
        })
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), EndpointError> {
        let mut entries = [const { MaybeUninit::<fi_cq_tagged_entry>::uninit() }; POLL_BATCH];
        // SAFETY: the queue is open, and was asked for entries of this format.
        let code = unsafe { fi_cq_read(self.objects.queue.as_ptr(), entries.as_mut_ptr().cast(), POLL_BATCH) };
        let Ok(count) = usize::try_from(code) else {
            return match -code as c_int {
                FI_EAGAIN | FI_EINTR => Ok(()),
                FI_EAVAIL => self.read_failure(completions),
                code => Err(self.faults.transfer("fi_cq_read", code)),
            };
        };
        let mut result = Ok(());
        for entry in entries.iter().take(count).map(MaybeUninit::as_ptr) {
            // SAFETY: the provider wrote the flags of the first `count` entries.
            let flags = unsafe { (*entry).flags };
            if flags & FI_REMOTE_WRITE != 0 {
                if flags & FI_REMOTE_CQ_DATA != 0 {
                    // SAFETY: with that flag, it wrote the data too.
                    completions.push(Completion::written(unsafe { (*entry).data } as u32));
                }
                continue;
            }
            // SAFETY: it wrote the context of each operation that was posted here.
            let Some(Operation { token, direction }) = self.contexts.take_back(unsafe { (*entry).op_context }) else {
                let provider = &self.faults.provider.0;
                result = Err(EndpointError::Local(format!("provider {provider} completed an operation never posted")));
                continue;
            };
            // SAFETY: it wrote the length of each receive.
            let len = if direction == Direction::Receive { unsafe { (*entry).len } } else { 0 };
            completions.push(Completion::of(token, Ok(len)));
        }
        result
    }

    fn prepare_sleep(&mut self) -> Sleep {
        self.objects.prepare_sleep()
    }
}

impl Drop for FabricEndpoint {
    fn drop(&mut self) {
        // Operations end before their regions do. A provider that wants bound regions closed first refuses this
        // close, and gets another when `objects` drops.
        self.objects.endpoint.close();
        self.regions.close_all();
    }
}
