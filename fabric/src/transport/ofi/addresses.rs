//! Keeps each peer's address, and enters it in the provider's address vector when the peer is first used.
//!
//! An entry is dear: opx copies its whole table for each, and ucx opens a connection.

use selvedge_libfabric_sys::*;

use super::fault::Faults;
use super::objects::Objects;
use crate::Rank;
use crate::endpoint::EndpointError;

/// Longer than any address that is a string.
const TEXT_BYTES: usize = 256;
/// An address that is longer than a socket's is mostly padding: ucx's has 1,024 bytes.
const SOCKET_BYTES: usize = 28;

/// Packed, since there is one for each rank of the job.
#[derive(Clone, Copy)]
enum Entry {
    Unknown,
    Stored {
        start: u32,
        len: u16,
    },
    /// With its place among the handles.
    Inserted(u32),
}

pub(super) struct Addresses {
    /// This endpoint's, as peers are told it.
    pub own: Vec<u8>,
    /// How much the provider reads of an address, unless it is a string.
    whole_bytes: Option<usize>,
    entries: Vec<Entry>,
    stored: Vec<u8>,
    handles: Vec<fi_addr_t>,
}

impl Addresses {
    pub fn new(objects: &Objects, faults: &Faults, size: usize) -> Result<Self, EndpointError> {
        let mut own = objects.name(faults)?;
        let whole_bytes = (objects.offer.info().addr_format != FI_ADDR_STR).then_some(own.len());
        while whole_bytes.is_some() && own.len() > SOCKET_BYTES && own.last() == Some(&0) {
            own.pop();
        }
        Ok(Self {
            own,
            whole_bytes,
            entries: vec![Entry::Unknown; size],
            stored: Vec::new(),
            handles: Vec::with_capacity(size.min(1024)),
        })
    }

    pub fn store(&mut self, peer: Rank, address: &[u8], faults: &Faults) -> Result<(), EndpointError> {
        let size = self.entries.len();
        let entry = self.entries.get_mut(peer as usize);
        let entry = entry.ok_or_else(|| EndpointError::Local(format!("rank {peer} is not in this job of {size}")))?;
        // libfabric takes no length: it reads as many bytes as its own address has, or up to a string's end.
        let fits = match self.whole_bytes {
            Some(whole) => (whole.min(SOCKET_BYTES)..=whole).contains(&address.len()),
            None => address.len() <= TEXT_BYTES && address.contains(&0),
        };
        let len = u16::try_from(address.len()).ok().filter(|_| fits).ok_or_else(|| refusal(peer, faults))?;
        let start = u32::try_from(self.stored.len()).map_err(|_| refusal(peer, faults))?;
        *entry = Entry::Stored { start, len };
        self.stored.extend(address);
        Ok(())
    }

    #[inline]
    pub fn of(&mut self, peer: Rank, objects: &Objects, faults: &Faults) -> Result<fi_addr_t, EndpointError> {
        match self.entries.get(peer as usize) {
            Some(&Entry::Inserted(place)) => Ok(self.handles[place as usize]),
            _ => self.insert(peer, objects, faults),
        }
    }

    #[cold]
    fn insert(&mut self, peer: Rank, objects: &Objects, faults: &Faults) -> Result<fi_addr_t, EndpointError> {
        let Some(&Entry::Stored { start, len }) = self.entries.get(peer as usize) else {
            return Err(EndpointError::Local(format!("the address of rank {peer} is not known")));
        };
        // Providers read the address as a structure, so it has to be aligned. A plan that is running allocates nothing.
        let (mut short, mut long) = ([0_u64; 128], Vec::new());
        let words = self.whole_bytes.unwrap_or(TEXT_BYTES).div_ceil(8);
        let aligned = short.get_mut(..words).unwrap_or_else(|| {
            long.resize(words, 0);
            &mut long
        });
        bytemuck::cast_slice_mut(aligned)[..len.into()].copy_from_slice(&self.stored[start as usize..][..len.into()]);
        let mut handle = FI_ADDR_UNSPEC;
        // SAFETY: the vector is open, and the address is whole.
        match unsafe { fi_av_insert(objects.addresses.as_ptr(), aligned.as_ptr().cast(), 1, &mut handle) } {
            1 if handle != FI_ADDR_UNSPEC => {
                self.entries[peer as usize] = Entry::Inserted(self.handles.len() as u32);
                self.handles.push(handle);
            }
            0.. => return Err(refusal(peer, faults)),
            code => return Err(faults.transfer(&format!("fi_av_insert of rank {peer}"), code)),
        }
        Ok(handle)
    }
}

fn refusal(peer: Rank, faults: &Faults) -> EndpointError {
    EndpointError::Connection(format!(
        "provider {} cannot use the address of rank {peer}; check that all ranks have the same provider and IP version",
        faults.provider.0
    ))
}
