//! The loops of the kernels, compiled once for each instruction set.
//!
//! A loop reads a whole batch of its operands before it writes any of the result. The compiler can then vectorise it
//! with no test for overlap, which the usual call, where `out` is an operand, would fail.

use std::sync::LazyLock;

use selvedge_fabric::Combine;

use super::arithmetic::{Apply, Divide};

/// Values in a batch: one AVX-512 register of `f32`.
const BATCH: usize = 16;

/// Divides and converts `count` values, with the safety conditions of [`Combine::run`].
pub(super) type Convert = unsafe fn(out: *mut u8, from: *const u8, divisor: u32, count: usize);

/// An instruction set that this machine has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Instructions(Set);

#[derive(Clone, Copy, Debug)]
enum Set {
    /// What the target always has: SSE2 on x86-64, NEON on AArch64.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Instructions {
    /// Those that this machine has, the best last.
    pub(super) fn available() -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let optional = {
            use std::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("f16c");
            let avx512 = avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            avx2.then_some(Set::Avx2).into_iter().chain(avx512.then_some(Set::Avx512))
        };
        #[cfg(not(target_arch = "x86_64"))]
        let optional = None;
        [Set::Baseline].into_iter().chain(optional).map(Self)
    }

    #[inline]
    pub(super) fn best() -> Self {
        static BEST: LazyLock<Instructions> =
            LazyLock::new(|| Instructions::available().last().unwrap_or(Instructions(Set::Baseline)));
        *BEST
    }
}

/// A type in memory whose arithmetic is done in `V`. Any bytes are a valid one.
pub(super) trait Holds<V>: Copy {
    /// # Safety
    /// `AVX2` is set only if the machine has AVX2 and F16C.
    unsafe fn widen<const N: usize, const AVX2: bool>(held: [Self; N]) -> [V; N];

    /// # Safety
    /// As for `widen`.
    unsafe fn narrow<const N: usize, const AVX2: bool>(values: [V; N]) -> [Self; N];
}

impl<V: Copy> Holds<V> for V {
    #[inline(always)]
    unsafe fn widen<const N: usize, const AVX2: bool>(held: [V; N]) -> [V; N] {
        held
    }

    #[inline(always)]
    unsafe fn narrow<const N: usize, const AVX2: bool>(values: [V; N]) -> [V; N] {
        values
    }
}

/// Defines a kernel's loop for each instruction set, from a function that does `N` values at an index.
macro_rules! loops {
    ($batch:ident, <$($type:ident),*> [$($bounds:tt)*], ($($argument:ident: $kind:ty),*)) => {
        loops!(@one $batch, <$($type),*> [$($bounds)*], ($($argument: $kind),*), baseline, false, );
        #[cfg(target_arch = "x86_64")]
        loops!(@one $batch, <$($type),*> [$($bounds)*], ($($argument: $kind),*), avx2, true, "avx2,f16c");
        #[cfg(target_arch = "x86_64")]
        loops!(
            @one $batch, <$($type),*> [$($bounds)*], ($($argument: $kind),*), avx512, true,
            "avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl"
        );

        /// The loop for `instructions`.
        pub(super) fn pick<$($type),*>(instructions: Instructions) -> unsafe fn($($kind,)* usize)
        where
            $($bounds)*
        {
            match instructions.0 {
                Set::Baseline => baseline::<$($type),*>,
                #[cfg(target_arch = "x86_64")]
                Set::Avx2 => avx2::<$($type),*>,
                #[cfg(target_arch = "x86_64")]
                Set::Avx512 => avx512::<$($type),*>,
            }
        }
    };
    (
        @one $batch:ident, <$($type:ident),*> [$($bounds:tt)*], ($($argument:ident: $kind:ty),*),
        $set:ident, $avx2:literal, $($features:literal)?
    ) => {
        $(#[target_feature(enable = $features)])?
        unsafe fn $set<$($type),*>($($argument: $kind,)* count: usize)
        where
            $($bounds)*
        {
            let whole = count - count % BATCH;
            let mut at = 0;
            while at < whole {
                // SAFETY: the batch lies below `count`, and `pick` hands out this loop only where it can run.
                unsafe { $batch::<$($type,)* BATCH, $avx2>($($argument,)* at) };
                at += BATCH;
                // Without this the compiler vectorises across batches too, which is larger and up to 7 times slower.
                std::hint::black_box(());
            }
            while at < count {
                // SAFETY: the value lies below `count`.
                unsafe { $batch::<$($type,)* 1, false>($($argument,)* at) };
                at += 1;
                std::hint::black_box(());
            }
        }
    };
}

/// # Safety
/// `from` is valid for `at + N` values of `H`, and `AVX2` is set only if the machine has it and F16C.
#[inline(always)]
unsafe fn load<V, H: Holds<V>, const N: usize, const AVX2: bool>(from: *const u8, at: usize) -> [V; N] {
    // SAFETY: the caller's promise.
    unsafe { H::widen::<N, AVX2>(from.cast::<H>().add(at).cast::<[H; N]>().read_unaligned()) }
}

/// # Safety
/// As for `load`.
#[inline(always)]
unsafe fn store<V, H: Holds<V>, const N: usize, const AVX2: bool>(out: *mut u8, at: usize, values: [V; N]) {
    // SAFETY: the caller's promise.
    unsafe { out.cast::<H>().add(at).cast::<[H; N]>().write_unaligned(H::narrow::<N, AVX2>(values)) }
}

mod combining {
    use super::*;

    #[inline(always)]
    pub(super) unsafe fn batch<
        A: Apply<V>,
        V: Copy,
        L: Holds<V>,
        R: Holds<V>,
        O: Holds<V>,
        const N: usize,
        const AVX2: bool,
    >(
        out: *mut u8,
        left: *const u8,
        right: *const u8,
        at: usize,
    ) {
        // SAFETY: the loop passes on the promise of `Combine::run`, for values that lie below its count.
        unsafe {
            let (mut values, right) = (load::<V, L, N, AVX2>(left, at), load::<V, R, N, AVX2>(right, at));
            for i in 0..N {
                values[i] = A::apply(values[i], right[i]);
            }
            store::<V, O, N, AVX2>(out, at, values);
        }
    }

    loops!(
        batch,
        <A, V, L, R, O> [A: Apply<V>, V: Copy, L: Holds<V>, R: Holds<V>, O: Holds<V>],
        (out: *mut u8, left: *const u8, right: *const u8)
    );
}

mod converting {
    use super::*;

    #[inline(always)]
    unsafe fn batch<V: Copy + Divide, F: Holds<V>, O: Holds<V>, const N: usize, const AVX2: bool>(
        out: *mut u8,
        from: *const u8,
        divisor: u32,
        at: usize,
    ) {
        // SAFETY: the loop passes on the promise of `Convert`, for values that lie below its count.
        unsafe {
            let mut values = load::<V, F, N, AVX2>(from, at);
            for value in &mut values {
                *value = value.divide(divisor);
            }
            store::<V, O, N, AVX2>(out, at, values);
        }
    }

    loops!(
        batch,
        <V, F, O> [V: Copy + Divide, F: Holds<V>, O: Holds<V>],
        (out: *mut u8, from: *const u8, divisor: u32)
    );
}

/// The kernel that applies `A` in type `V`, to operands held as `L` and `R`, with a result held as `O`.
pub(super) fn combine<A: Apply<V>, V: Copy, L: Holds<V>, R: Holds<V>, O: Holds<V>>(set: Instructions) -> Combine {
    Combine {
        run: combining::pick::<A, V, L, R, O>(set),
        left_bytes: size_of::<L>() as u8,
        right_bytes: size_of::<R>() as u8,
        out_bytes: size_of::<O>() as u8,
    }
}

/// The kernel that divides in type `V`, from values held as `F` into values held as `O`.
pub(super) fn convert<V: Copy + Divide, F: Holds<V>, O: Holds<V>>(set: Instructions) -> Convert {
    converting::pick::<V, F, O>(set)
}

/// The kernel that applies `A` to one value at a time, for types that gain nothing from vector instructions.
pub(super) fn scalar<A: Apply<V>, V: Copy>() -> Combine {
    let run: unsafe fn(*mut u8, *const u8, *const u8, usize) = |out, left, right, count| {
        for at in 0..count {
            // SAFETY: this is called only as `Combine::run`, and the value lies below its count.
            unsafe { combining::batch::<A, V, V, V, V, 1, false>(out, left, right, at) }
        }
    };
    let width = size_of::<V>() as u8;
    Combine { run, left_bytes: width, right_bytes: width, out_bytes: width }
}
