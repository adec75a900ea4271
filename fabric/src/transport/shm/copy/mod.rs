//! Bulk memory moves that are tuned for data on its way between two cores.
//!
//! [`portable`] defines them. Where the processor can do better, its own module stands in.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::Stores;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) use portable::{claim_line, copy, copy_for_peer, fetch_line, swap};
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{claim_line, copy, copy_for_peer, fetch_line, swap};

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTHS: [usize; 9] = [0, 1, 63, 64, 65, 255, 256, 4096, 5003];

    fn bytes(seed: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    }

    #[test]
    fn every_copy_for_a_peer_copies_just_its_bytes_at_any_alignment() {
        for copy in [copy_for_peer, portable::copy_for_peer] {
            let kinds = [Stores::Cached, Stores::NonTemporal, Stores::String];
            for (len, skip, stores) in
                LENGTHS.into_iter().flat_map(|len| (0..195).map(move |n| (len, n / 3, kinds[n % 3])))
            {
                let (from, mut into) = (bytes(1, len + 3), bytes(2, skip + len + 64));
                let mut expected = into.clone();
                expected[skip..skip + len].copy_from_slice(&from[3..]);
                // SAFETY: both have `len` bytes from there.
                unsafe { copy(from.as_ptr().add(3), into.as_mut_ptr().add(skip), len, stores) };
                assert_eq!(into, expected);
            }
        }
    }

    #[test]
    fn every_way_to_copy_moves_just_its_bytes_however_they_overlap() {
        for copy in [copy, portable::copy] {
            for len in (0..=18).chain([2047, 2048, 2049, 5003, 8192]) {
                for (from, into) in [(0, 1), (3, 0), (1, len), (1, len + 1), (len + 5, 2)] {
                    let mut all = bytes(1, 2 * len + 8);
                    let (mut expected, start) = (all.clone(), all.as_mut_ptr());
                    expected.copy_within(from..from + len, into);
                    // SAFETY: both ranges lie within `all`.
                    unsafe { copy(start.add(from), start.add(into), len) };
                    assert_eq!(all, expected);
                }
            }
        }
    }

    #[test]
    fn every_way_to_swap_trades_just_its_bytes() {
        for trade in [swap, portable::swap] {
            for len in LENGTHS {
                let (mut a, mut b) = (bytes(1, len + 8), bytes(2, len + 8));
                let (mut expected_a, mut expected_b) = (a.clone(), b.clone());
                expected_a[1..=len].swap_with_slice(&mut expected_b[5..5 + len]);
                // SAFETY: both have `len` bytes from there.
                unsafe { trade(a.as_mut_ptr().add(1), b.as_mut_ptr().add(5), len) };
                assert_eq!((a, b), (expected_a, expected_b));
            }
        }
    }
}
