//! The program's own MPI: finding it, telling its ABI, and calling it.
//!
//! MPICH's handles are `int`s and Open MPI's are pointers, but on 64-bit little-endian Linux each argument of either
//! takes one word, whose low bytes come first. So one library serves both, and can forward to an MPI that it does not
//! know. The program vouches for the handles and pointers that it passes.

use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use selvedge::raw::Operation;

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("arguments are taken to be little-endian words of 64 bits");

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub const MOST_ARGUMENTS: usize = 9;

/// A function of the host's.
#[derive(Clone, Copy)]
pub struct Function(unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize) -> i32);

impl Function {
    /// Where the process would have found `name`, had this library not been preloaded.
    pub fn find(name: &str) -> Option<Self> {
        // SAFETY: only the names of functions are asked for, and `call` gives each its own arguments.
        symbol(name).map(|address| unsafe { std::mem::transmute::<usize, Self>(address) })
    }

    #[inline(always)]
    pub fn call<const N: usize>(self, arguments: [usize; N]) -> i32 {
        let [a, b, c, d, e, f, g, h, i] = padded(arguments);
        // SAFETY: the arguments are the function's own, and the calling convention lets it ignore those that follow.
        unsafe { self.0(a, b, c, d, e, f, g, h, i) }
    }
}

#[inline(always)]
pub fn padded<const N: usize>(arguments: [usize; N]) -> [usize; MOST_ARGUMENTS] {
    std::array::from_fn(|at| if at < N { arguments[at] } else { 0 })
}

/// The word for a pointer that the host writes through.
pub fn out<T: ?Sized>(place: &mut T) -> usize {
    std::ptr::from_mut(place).cast::<u8>().expose_provenance()
}

/// The shared objects that the process has loaded.
pub fn libraries() -> Vec<String> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).filter(|path| path.contains(".so"));
    let mut paths: Vec<_> = paths.map(String::from).collect();
    paths.dedup();
    paths
}

fn look_up(library: *mut c_void, name: &str) -> Option<usize> {
    let name = CString::new(name).ok()?;
    // SAFETY: the library is a pseudo-handle or is never closed.
    Some(unsafe { libc::dlsym(library, name.as_ptr()) }.expose_provenance()).filter(|&address| address != 0)
}

fn symbol(name: &str) -> Option<usize> {
    static LIBRARY: OnceLock<Option<usize>> = OnceLock::new();
    // Python loads its MPI where only the module that asked for it can see it.
    let hidden = || {
        let ours = look_up(libc::RTLD_DEFAULT, "selvedge_accelerate");
        libraries().into_iter().find_map(|path| {
            let path = CString::new(path).ok()?;
            // SAFETY: it loads nothing.
            let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            let is_host = || look_up(library, "MPI_Init").is_some() && look_up(library, "selvedge_accelerate") != ours;
            (!library.is_null() && is_host()).then(|| library.expose_provenance())
        })
    };
    let next = look_up(libc::RTLD_NEXT, "MPI_Init").map(|_| libc::RTLD_NEXT.addr());
    look_up(std::ptr::with_exposed_provenance_mut(next.or_else(|| *LIBRARY.get_or_init(hidden))?), name)
}

/// By this the library tells itself from the host.
#[unsafe(no_mangle)]
extern "C" fn selvedge_accelerate() {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Mpich,
    OpenMpi,
}

impl Family {
    /// A predefined handle, given its value in MPICH and its name in Open MPI.
    pub fn constant(self, mpich: usize, open_mpi: &str) -> Option<Handle> {
        if self == Self::Mpich {
            return Some(Handle(mpich));
        }
        // A program has its own copy of each such object that it names, and the host then uses that.
        let name = format!("ompi_mpi_{open_mpi}");
        look_up(libc::RTLD_DEFAULT, &name).or_else(|| symbol(&name)).map(Handle)
    }
}

/// In the order of MPICH's handles, with Open MPI's names.
const OPERATIONS: [(Operation, &str); 10] = [
    (Operation::Max, "max"),
    (Operation::Min, "min"),
    (Operation::Sum, "sum"),
    (Operation::Product, "prod"),
    (Operation::LogicalAnd, "land"),
    (Operation::BitAnd, "band"),
    (Operation::LogicalOr, "lor"),
    (Operation::BitOr, "bor"),
    (Operation::LogicalXor, "lxor"),
    (Operation::BitXor, "bxor"),
];

macro_rules! functions {
    ($($name:ident),+) => {
        /// What selvedge itself calls, by the standard's names.
        #[expect(non_snake_case)]
        pub struct Functions { $(pub $name: Function,)+ }

        impl Functions {
            fn find() -> Option<Self> {
                Some(Self { $($name: Function::find(concat!("PMPI_", stringify!($name)))?,)+ })
            }
        }
    };
}

functions! {
    Allgather, Allreduce, Barrier, Bcast, Comm_call_errhandler, Comm_create_keyval, Comm_dup, Comm_free, Comm_get_attr,
    Comm_group, Comm_rank, Comm_remote_size, Comm_set_attr, Comm_size, Comm_test_inter, Group_free,
    Group_translate_ranks, Iprobe, Pack, Type_commit, Type_create_hindexed, Type_free, Type_get_contents,
    Type_get_envelope, Type_get_extent, Type_size_x, Unpack
}

/// An MPI whose ABI is known.
pub struct Host {
    pub family: Family,
    pub mpi: Functions,
    /// MPI 4's, which alone takes a type that was made with large counts.
    pub type_get_envelope_c: Option<Function>,
    pub world: Handle,
    pub no_comm: Handle,
    pub byte: Handle,
    int64: Handle,
    operations: [Handle; OPERATIONS.len()],
}

fn version() -> Option<String> {
    let (mut text, mut len) = (vec![0u8; 1 << 16], 0);
    Function::find("PMPI_Get_library_version")?.call([out(&mut text[..]), out(&mut len)]);
    Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned())
}

fn family_of(version: &str) -> Option<Family> {
    if ["Open MPI v4.", "Open MPI v5."].iter().any(|known| version.starts_with(known)) {
        return Some(Family::OpenMpi);
    }
    ["MPICH", "MVAPICH", "Intel(R) MPI"].iter().any(|known| version.contains(known)).then_some(Family::Mpich)
}

impl Host {
    /// Or else what is known of it, for a message.
    pub fn find() -> Result<Self, String> {
        let version = version().unwrap_or_else(|| "it gives no version".into());
        // Both families also have a library with the standard ABI, whose handles are different again.
        let (mut major, mut minor) = (-1i32, 0);
        Function::find("PMPI_Abi_get_version").map(|function| function.call([out(&mut major), out(&mut minor)]));
        let host = family_of(&version).filter(|_| major <= 0).and_then(Self::of_family);
        let name = version.lines().next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        host.ok_or(if major > 0 { format!("{name}, with the standard ABI") } else { name })
    }

    fn of_family(family: Family) -> Option<Self> {
        let constant = |mpich, open_mpi: &str| family.constant(mpich, open_mpi);
        let mut operations = [Handle(0); OPERATIONS.len()];
        for (at, (_, name)) in OPERATIONS.iter().enumerate() {
            operations[at] = constant(0x5800_0001 + at, &format!("op_{name}"))?;
        }
        Some(Self {
            family,
            mpi: Functions::find()?,
            type_get_envelope_c: Function::find("PMPI_Type_get_envelope_c"),
            world: constant(0x4400_0000, "comm_world")?,
            no_comm: constant(0x0400_0000, "comm_null")?,
            byte: constant(0x4c00_010d, "byte")?,
            int64: constant(0x4c00_083a, "int64_t")?,
            operations,
        })
    }

    /// A constant, given its value in MPICH and in Open MPI.
    #[inline(always)]
    pub fn either<T>(&self, mpich: T, open_mpi: T) -> T {
        if self.family == Family::Mpich { mpich } else { open_mpi }
    }

    /// The upper half of a word that passes an `int` may hold anything.
    #[inline(always)]
    pub fn handle(&self, word: usize) -> Handle {
        Handle(self.either(word as u32 as usize, word))
    }

    #[inline(always)]
    pub fn operation(&self, op: Handle) -> Option<Operation> {
        self.operations.iter().position(|&known| known == op).map(|at| OPERATIONS[at].0)
    }

    /// What `function` says of a handle through its second argument.
    pub fn ask(&self, function: Function, handle: Handle) -> usize {
        let mut answer = 0;
        function.call([handle.0, out(&mut answer)]);
        answer
    }

    /// Replaces each of `numbers` by the largest that any rank of `comm` has in its place.
    pub fn agree_on_largest(&self, numbers: &mut [i64], comm: Handle) {
        let (mut own, len) = (numbers.to_vec(), numbers.len());
        self.mpi.Allreduce.call([out(&mut own[..]), out(numbers), len, self.int64.0, self.operations[0].0, comm.0]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_two_families_are_recognised() {
        for version in ["MPICH Version:\t5.0.2", "MVAPICH2 Version : 2.3.7", "MPI VERSION : CRAY MPICH version 8.1.28"]
        {
            assert!(family_of(version) == Some(Family::Mpich));
        }
        assert!(family_of("Open MPI v5.0.11, package: Open MPI") == Some(Family::OpenMpi));
        assert!(["Open MPI v3.1.6", "Open MPI v6.0.0", "HPE MPT 2.25"].iter().all(|other| family_of(other).is_none()));
    }
}
