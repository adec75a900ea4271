//! The memory of one collective. `accelerate` compiles this file too.

use selvedge::raw::{Buffers, Call};

use super::lists::{Lists, Peers, Spread};
use crate::datatype::Memory;
use crate::error::Result;

/// What becomes of the receive buffer, which is the library's own, at the end.
pub type Finish = Box<dyn Fn(&Memory) + Send + Sync>;

pub struct Transfer {
    send: Memory,
    recv: Memory,
    /// What the receive buffer holds beforehand matters.
    reads_recv: bool,
    /// No byte that the core reads as one side is written as the other, even if the two overlap.
    apart: bool,
    finish: Option<Box<Finish>>,
}

impl Transfer {
    #[inline(always)]
    pub fn new(send: Memory, recv: Memory) -> Self {
        Self { send, recv, reads_recv: false, apart: false, finish: None }
    }

    /// Without `send`, the call is in place.
    #[inline(always)]
    pub fn maybe_in_place(send: Option<Memory>, recv: Memory) -> Self {
        Self { reads_recv: send.is_none(), ..Self::new(send.unwrap_or(Memory::NONE), recv) }
    }

    /// For a rank of which the core asks a receive buffer, but writes nothing there.
    #[inline(always)]
    pub fn only_read(send: Memory) -> Self {
        let same = Memory::direct(send.start, send.len);
        Self { apart: true, ..Self::new(send, same) }
    }

    pub fn finished_by(self, finish: Option<Finish>) -> Self {
        Self { finish: finish.map(Box::new), ..self }
    }

    /// Lists the blocks of both sides, of which those sent are packed if they meet those received.
    #[inline(always)]
    pub fn of_lists(send: (&mut Lists, Spread, Peers), recv: (&mut Lists, Spread, Peers)) -> Result<Self> {
        let (mut from, into) = (send.0.fill(send.2, send.1, true)?, recv.0.fill(recv.2, recv.1, true)?);
        if from.overlaps(&into) && send.0.meets(from.start, recv.0, into.start) {
            from = send.0.stage(send.2, send.1)?.rebuilt();
        }
        Ok(Self { apart: true, ..Self::new(from, into) })
    }

    /// An alltoallv or an alltoallw, which is in place without a side to send.
    #[inline(always)]
    pub fn of_exchange<'a>(
        peers: Peers,
        (sent, send): (&'a mut Lists, Option<Spread>),
        (received, recv): (&'a mut Lists, Spread),
    ) -> Result<(Call<'a>, Self)> {
        let Some(send) = send else {
            let transfer = Self::maybe_in_place(None, received.fill(peers, recv, false)?);
            return Ok((Call::AlltoallvInPlace { blocks: received.blocks() }, transfer));
        };
        let transfer = Self::of_lists((sent, send, peers), (received, recv, peers))?;
        Ok((Call::Alltoallv { send: sent.blocks(), recv: received.blocks(), largest_block_bytes: None }, transfer))
    }

    #[inline(always)]
    pub fn has_one_buffer(&self) -> bool {
        self.send.start == self.recv.start && self.send.len > 0 && self.recv.len > 0
    }

    /// The buffers, if they can be used where they lie, so that nothing need be kept or done afterwards.
    #[inline(always)]
    pub fn into_direct(self) -> std::result::Result<Buffers, Self> {
        let Self { send, recv, reads_recv, apart, finish } = self;
        if send.is_staged() || recv.is_staged() || (!apart && send.overlaps(&recv)) {
            return Err(Self { send: send.rebuilt(), recv: recv.rebuilt(), reads_recv, apart, finish });
        }
        let buffers = Buffers { send: send.bytes(), recv: recv.bytes() };
        // They own nothing. Saying so saves the tests for it.
        std::mem::forget((send, recv, finish));
        Ok(buffers)
    }

    /// Stages the shorter side if the two overlap. A side with gaps between its blocks is never the shorter.
    #[inline(always)]
    pub fn separate(&mut self) -> Result {
        if !self.apart && self.send.overlaps(&self.recv) {
            let shorter = if self.send.len <= self.recv.len { &mut self.send } else { &mut self.recv };
            *shorter = Memory::staged_bytes(shorter.start, shorter.len)?;
        }
        Ok(())
    }

    /// Packs what must be, and gives what the core is to use.
    #[inline(always)]
    pub fn load(&self) -> Buffers {
        self.send.pack();
        if self.reads_recv {
            self.recv.pack();
        }
        Buffers { send: self.send.bytes(), recv: self.recv.bytes() }
    }

    #[inline(always)]
    pub fn must_deliver(&self) -> bool {
        self.recv.is_staged()
    }

    /// Brings the result into the program's buffer.
    #[inline(always)]
    pub fn deliver(&self) {
        match &self.finish {
            Some(finish) => finish(&self.recv),
            None => self.recv.unpack(self.recv.len),
        }
    }
}
