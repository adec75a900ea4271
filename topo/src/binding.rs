//! The system calls that read and set where a thread runs and allocates.
//!
//! hwloc's own calls allocate, which is unsafe between `fork` and `exec`, and nix's CPU set ends at 1,024 CPUs.

use std::ffi::{c_int, c_ulong};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io, ptr};

use nix::errno::Errno;
use nix::libc;

use crate::CpuSet;
use crate::cpuset::MAX_CPUS;

const WORD_BITS: usize = c_ulong::BITS as usize;
const CALLING_THREAD: libc::pid_t = 0;

/// Whether this process set its own memory policy, which it may then replace, unlike an inherited one.
static POLICY_IS_OURS: AtomicBool = AtomicBool::new(false);

/// A CPU mask and a preferred NUMA node, ready for the kernel.
#[derive(Clone, Debug)]
pub struct Binding {
    cpus: Vec<c_ulong>,
    memory: Option<Vec<c_ulong>>,
}

impl Binding {
    pub(crate) fn new(cpus: &CpuSet, numa: Option<u32>) -> Self {
        Self { cpus: mask(cpus.iter()), memory: numa.map(|node| mask([node])) }
    }

    /// Binds the calling thread, and so whatever it later starts or executes.
    ///
    /// It makes only system calls, so it is safe between `fork` and `exec`. An inherited memory policy is kept.
    pub fn apply(&self) -> io::Result<()> {
        self.bind_cpus(CALLING_THREAD)?;
        if let Some(nodes) = &self.memory
            && (POLICY_IS_OURS.load(Ordering::Relaxed) || memory_policy() == Ok(libc::MPOL_DEFAULT))
        {
            POLICY_IS_OURS.store(true, Ordering::Relaxed);
            // Containers often forbid this call. Pages then go beside the CPU that first touches them, which is bound.
            // SAFETY: the kernel reads one bit fewer than it is told to, which is exactly the bits of `nodes`.
            unsafe {
                libc::syscall(
                    libc::SYS_set_mempolicy,
                    libc::MPOL_PREFERRED,
                    nodes.as_ptr(),
                    nodes.len() * WORD_BITS + 1,
                )
            };
        }
        Ok(())
    }

    /// Binds every thread of this process. Linux lets a thread set only its own memory policy.
    pub(crate) fn apply_to_process(&self) -> io::Result<()> {
        self.apply()?;
        for thread in threads() {
            match self.bind_cpus(thread) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn bind_cpus(&self, thread: libc::pid_t) -> Result<(), Errno> {
        let mask = self.cpus.as_slice();
        // SAFETY: the kernel reads at most the given number of bytes, which `mask` holds.
        Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, thread, size_of_val(mask), mask.as_ptr()) })?;
        Ok(())
    }
}

impl CpuSet {
    /// The CPUs that the calling thread may run on: none, if the kernel will not say.
    pub fn inherited() -> Self {
        Self::of_thread(CALLING_THREAD)
    }

    /// The CPUs that any thread of this process may run on.
    pub fn of_process() -> Self {
        threads().flat_map(|thread| Self::of_thread(thread).iter().collect::<Vec<_>>()).collect()
    }

    fn of_thread(thread: libc::pid_t) -> Self {
        let mut mask: [c_ulong; MAX_CPUS / WORD_BITS] = [0; _];
        // SAFETY: the kernel writes at most the given number of bytes, which `mask` holds.
        unsafe { libc::syscall(libc::SYS_sched_getaffinity, thread, size_of_val(&mask), mask.as_mut_ptr()) };
        (0..MAX_CPUS).filter(|cpu| mask[cpu / WORD_BITS] >> (cpu % WORD_BITS) & 1 == 1).map(|cpu| cpu as u32).collect()
    }
}

/// Whether the program has bound threads of its own, as OpenMP does, so that they differ in where they may run.
pub(crate) fn threads_are_placed() -> bool {
    let own = CpuSet::inherited();
    threads().map(CpuSet::of_thread).any(|cpus| !cpus.is_empty() && cpus != own)
}

/// This process's threads, some of which may have ended. Without `/proc`, only the calling one.
fn threads() -> impl Iterator<Item = libc::pid_t> {
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    tasks.filter_map(|task| task.file_name().to_str()?.parse().ok()).chain([CALLING_THREAD])
}

fn memory_policy() -> Result<c_int, Errno> {
    let mut mode: c_int = 0;
    let unused = ptr::null_mut::<c_ulong>();
    // SAFETY: with no mask, address or flags, the kernel writes only `mode`.
    Errno::result(unsafe { libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, unused, 0usize, unused, 0usize) })?;
    Ok(mode)
}

fn mask(bits: impl IntoIterator<Item = u32>) -> Vec<c_ulong> {
    let mut words = Vec::new();
    for bit in bits.into_iter().map(|bit| bit as usize) {
        words.resize(words.len().max(bit / WORD_BITS + 1), 0);
        words[bit / WORD_BITS] |= 1 << (bit % WORD_BITS);
    }
    words
}
