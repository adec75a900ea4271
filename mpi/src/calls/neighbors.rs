//! The collectives among a topology's neighbours. All five are one call of the core's.

use selvedge::raw::Call;

pub use self::neighbor_alltoallv as neighbor_alltoallw;
use crate::collective::{Peers, Spread, Style, Transfer, collective};
use crate::constants::ERR_TOPOLOGY;
use crate::datatype::Buffer;
use crate::error::{Result, error};
use crate::handles::Handle;

pub fn neighbor_alltoallv(send: Spread, recv: Spread, comm: Handle, style: Style) -> Result {
    collective!(comm, style, |call| {
        let comm = call.comm;
        let missing = || error!(ERR_TOPOLOGY, "the communicator has no neighbours; make it with a grid or a graph");
        let neighbors = comm.topology.as_ref().ok_or_else(missing)?.neighbors();
        let [to, from] = [neighbors.destinations, neighbors.sources].map(|listed| Peers {
            count: listed.len(),
            first: 0,
            ranks: listed.len(),
            listed,
        });
        let (sent, received) = &mut *comm.lists.lock();
        let transfer = Transfer::of_lists((sent, send, to), (received, recv, from))?;
        let (send, recv) = (sent.blocks(), received.blocks());
        call.run(&Call::NeighborAlltoallv { neighbors, send, recv, in_place: false }, None, transfer)
    })
}

pub fn neighbor_alltoall(send: Buffer, recv: Buffer, comm: Handle, style: Style) -> Result {
    neighbor_alltoallv(Spread::Row(send), Spread::Row(recv), comm, style)
}

pub fn neighbor_allgather(send: Buffer, recv: Buffer, comm: Handle, style: Style) -> Result {
    neighbor_alltoallv(Spread::Same(send), Spread::Row(recv), comm, style)
}

pub fn neighbor_allgatherv(send: Buffer, recv: Spread, comm: Handle, style: Style) -> Result {
    neighbor_alltoallv(Spread::Same(send), recv, comm, style)
}
