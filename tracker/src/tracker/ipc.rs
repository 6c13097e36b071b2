//! The tracker's side of device blocks that processes share. A `token` is a digest of the handle.

use pinwatch_trace::{MemoryKind, Span};

use super::Tracker;
use crate::host::{Call, Host};
use crate::memory::{Block, NewBlock};

impl<H: Host> Tracker<H> {
    pub fn exported(&mut self, call: &Call, address: u64, token: u64) {
        if let Some(block) = self.memory.blocks.gpu_at(address).and_then(Block::record) {
            self.checks.ipc.exported(&mut self.log, call, block, token);
        }
    }

    /// Matters only inside a communication library, which may not expect it.
    pub fn export_refused(&mut self, call: &Call, address: u64, error: i32) {
        let block = self.memory.blocks.gpu_at(address).and_then(Block::record);
        let Some(block) = block.filter(|_| call.library_call.is_some()) else { return };
        let transfers = self.transfers.in_flight.unqueued_over(block.span);
        if let Some((_, flying)) = transfers.max_by_key(|&(ticket, _)| ticket) {
            let transfer = self.log.keep(&flying.record);
            self.checks.ipc.refused(&mut self.log, call, [block, &transfer], error);
        }
    }

    /// `span` is empty if the driver returned an `error`.
    pub fn imported(&mut self, call: &Call, span: Span, token: u64, error: i32) {
        let known = self.memory.blocks.gpu_at(span.start).map(|block| block.id);
        if let Some(record) =
            self.checks.ipc.imported(&mut self.log, call, known, span, token, error)
        {
            self.gpu_addresses_reused(span);
            let block =
                NewBlock { is_part: true, ..NewBlock::of_driver(MemoryKind::Device, span, 0) };
            self.memory.blocks.add_gpu(&self.log, record, block, true);
            self.let_gpu_reach(span);
        }
    }

    pub fn import_closed(&mut self, address: u64) {
        if let Some(id) = self.memory.blocks.gpu_at(address).map(|block| block.id)
            && self.checks.ipc.closed(id)
        {
            self.end_gpu_block(id, None);
        }
    }
}
