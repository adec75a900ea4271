//! Tells each rank of a sparse exchange what is coming to it, with no I/O.
//!
//! A notice travels as a block does in Bruck's alltoall: in round k it moves by digit k of the distance that is left.
//! But a message holds only the notices that exist. So a rank sends `RADIX - 1` messages in each of log P rounds,
//! whatever the pattern, and knows all its senders after the last. Short payloads ride along.

/// Against 2, this halves the rounds for half as many messages again.
const RADIX: usize = 4;

/// The longest payload that rides with its notice. It is copied in each round, and saves a message and a connection.
pub(super) const RIDING_BYTES: usize = 256;

const HEADER_BYTES: usize = 16;

/// Says that `source` has `len_bytes` for `destination`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Notice<'a> {
    pub source: usize,
    pub destination: usize,
    pub len_bytes: usize,
    /// `None` if it is sent by itself.
    pub payload: Option<&'a [u8]>,
}

impl<'a> Notice<'a> {
    pub(super) fn new(source: usize, destination: usize, data: &'a [u8]) -> Self {
        Self { source, destination, len_bytes: data.len(), payload: (data.len() <= RIDING_BYTES).then_some(data) }
    }

    pub(super) fn write(&self, list: &mut Vec<u8>) {
        let header = self.source as u128 | (self.destination as u128) << 32 | (self.len_bytes as u128) << 64;
        list.extend_from_slice(&header.to_le_bytes());
        list.extend_from_slice(self.payload.unwrap_or_default());
    }
}

/// The notices in `list`.
pub(super) fn notices(mut list: &[u8]) -> impl Iterator<Item = Notice<'_>> {
    std::iter::from_fn(move || {
        let header = u128::from_le_bytes(*list.split_off(..HEADER_BYTES)?.first_chunk()?);
        let len_bytes = (header >> 64) as usize;
        let payload = if len_bytes <= RIDING_BYTES { Some(list.split_off(..len_bytes)?) } else { None };
        Some(Notice { source: header as u32 as usize, destination: (header >> 32) as u32 as usize, len_bytes, payload })
    })
}

/// One round, by its unit of distance.
#[derive(Clone, Copy)]
pub(super) struct Round {
    unit: usize,
    size: usize,
}

/// A list of notices for each digit. Those of digit 0 stay.
pub(super) type Lists = [Vec<u8>; RADIX];

impl Round {
    pub(super) fn all(size: usize) -> impl Iterator<Item = Self> {
        let units = std::iter::successors(Some(1usize), |unit| unit.checked_mul(RADIX));
        units.take_while(move |&unit| unit < size).map(move |unit| Self { unit, size })
    }

    /// For each digit from 1 up, the rank that `rank` sends to, and the one that it receives from.
    pub(super) fn partners(self, rank: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
        let distances = (1..RADIX).map(move |digit| digit * self.unit).filter(move |&distance| distance < self.size);
        distances.map(move |distance| ((rank + distance) % self.size, (rank + self.size - distance) % self.size))
    }

    /// Deals the notices that `rank` holds into `lists`. Those of one source and destination keep their order.
    pub(super) fn deal(self, rank: usize, held: &[u8], lists: &mut Lists) {
        lists.iter_mut().for_each(Vec::clear);
        for notice in notices(held) {
            let distance = (notice.destination + self.size - rank) % self.size;
            notice.write(&mut lists[distance / self.unit % RADIX]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs all ranks in step. Checks what each is told, and gives the most messages and bytes that any sent and held.
    fn route(size: usize, destinations: impl Fn(usize) -> Vec<usize>) -> (usize, usize) {
        let data: Vec<u8> = (0..=255).cycle().take(1000).collect();
        let (mut held, mut expected, mut messages) = (vec![Vec::new(); size], vec![Vec::new(); size], vec![0; size]);
        for source in 0..size {
            for (at, destination) in destinations(source).into_iter().enumerate() {
                let notice = Notice::new(source, destination, &data[source % 9..][..[8, 0, RIDING_BYTES + 1][at % 3]]);
                notice.write(&mut held[source]);
                expected[destination].push(notice);
                messages[source] += usize::from(notice.payload.is_none());
            }
        }
        let mut most_bytes = 0;
        for round in Round::all(size) {
            let mut lists = vec![Lists::default(); size];
            (0..size).for_each(|rank| round.deal(rank, &held[rank], &mut lists[rank]));
            for rank in 0..size {
                held[rank].clone_from(&lists[rank][0]);
                for (at, (_, from)) in round.partners(rank).enumerate() {
                    assert_eq!(round.partners(from).nth(at).unwrap().0, rank);
                    held[rank].extend(&lists[from][at + 1]);
                    messages[from] += 1;
                }
                most_bytes = most_bytes.max(held[rank].len());
            }
        }
        for (held, expected) in held.iter().zip(expected) {
            let mut told: Vec<_> = notices(held).collect();
            told.sort_by_key(|notice| notice.source);
            assert_eq!(told, expected);
        }
        (messages.into_iter().max().unwrap(), most_bytes)
    }

    #[test]
    fn every_rank_is_told_all_its_senders_in_their_order() {
        for size in 1..=35 {
            route(size, |rank| (0..size).chain([0, rank, 0]).collect());
        }
    }

    #[test]
    fn six_neighbours_among_4096_ranks_cost_20_messages_and_under_a_kibibyte() {
        let random = |rank| {
            let mut random = fastrand::Rng::with_seed(rank as u64);
            Vec::from_iter((0..6).map(|_| random.usize(..4096)))
        };
        let (messages, bytes) = route(4096, random);
        // Two of the six are too long to ride, and there are six rounds.
        assert_eq!(messages, 2 + 6 * (RADIX - 1));
        assert!(bytes < 1024, "{bytes}");
    }
}
