//! Kernels. What one does is unknown, but its arguments show whether it can reach the host.

use pinwatch_trace::{Access, Channel, Hold, MemoryKind, Span, Tally};
use rustc_hash::FxHashMap;

use super::order::{Item, Stream};
use crate::recorder::{Buffer, Caller, Recorder, Ticket};
use crate::{checksum, sys};

const MAX_KERNELS: usize = 1 << 14;
/// How many bytes behind an argument are watched for the kernel's writes.
const SAMPLE_BYTES: u64 = 64;
/// Arguments lie no further above the hook's own frame than this.
const NEAR_STACK: u64 = 64 << 10;

/// The size of each parameter; `None` if the driver does not tell.
pub type Parameters = Option<Box<[u32]>>;

#[derive(Default)]
pub struct Kernels(FxHashMap<u64, Parameters>);

enum Reach {
    DeviceOnly,
    /// One argument points into memory that the host sees too.
    Host(u64),
    Unknown,
}

impl Recorder {
    pub fn kernel_described(&mut self, kernel: u64, parameters: Parameters) {
        if self.gpu.kernels.0.len() >= MAX_KERNELS {
            self.forget_kernels();
        }
        self.gpu.kernels.0.insert(kernel, parameters);
    }

    /// For when a handle may come to name another kernel.
    pub fn forget_kernels(&mut self) {
        self.gpu.kernels.0.clear();
    }

    /// Returns false, and does nothing, if the kernel has yet to be described.
    ///
    /// # Safety
    /// `arguments` must be null, or the array of pointers with which the kernel was just launched.
    #[inline]
    pub unsafe fn kernel_launched(
        &mut self,
        caller: Caller,
        stream: Stream,
        kernel: u64,
        arguments: u64,
    ) -> bool {
        let reach = match self.gpu.kernels.0.get(&kernel) {
            None => return false,
            Some(None) => Reach::Unknown,
            // SAFETY: passed on to the caller.
            Some(Some(sizes)) => unsafe { self.reach(sizes, arguments) },
        };
        match reach {
            Reach::DeviceOnly => _ = self.gpu.order.advance(stream),
            // It may raise a flag for the host, or poll one.
            Reach::Unknown => self.gated(stream),
            Reach::Host(address) => {
                let is_followed = self.gpu.order.gates == 0 && !self.is_capturing(stream);
                self.gated(stream);
                if is_followed {
                    self.watch_argument(caller, stream, address);
                }
            }
        }
        true
    }

    /// Reads only from the stack, so that even a wrong description cannot crash the job.
    #[inline]
    unsafe fn reach(&self, sizes: &[u32], arguments: u64) -> Reach {
        let memory = &self.gpu.memory;
        if memory.host_envelope.is_empty() || sizes.is_empty() {
            return Reach::DeviceOnly;
        }
        let mut reach = Reach::DeviceOnly;
        let stack = Span::new(sys::address_of(&reach) as u64, NEAR_STACK);
        if !stack.contains(Span::new(arguments, 8 * sizes.len() as u64)) {
            return Reach::Unknown;
        }
        // SAFETY: the driver has just read the array, and each argument that it points to.
        let read = |address: u64| unsafe { (address as *const u64).read_unaligned() };
        for (index, &size) in (0..).zip(sizes).filter(|&(_, &size)| size >= 8) {
            let argument = Span::new(read(arguments + 8 * index), u64::from(size & !7));
            if !stack.contains(argument) {
                return Reach::Unknown;
            }
            for word in argument.range().step_by(8).map(read) {
                if memory.is_shared_with_host(word) {
                    let Reach::DeviceOnly = reach else { return Reach::Unknown };
                    reach = Reach::Host(word);
                }
            }
        }
        reach
    }

    fn watch_argument(&mut self, caller: Caller, stream: Stream, address: u64) -> Option<()> {
        let block =
            self.gpu.memory.blocks.at(address).filter(|it| it.kind == MemoryKind::Pinned)?;
        let (span, block) =
            (Span::new(address, SAMPLE_BYTES).intersection(block.span), block.record.seq);
        // A kernel may take a pointer to a buffer in flight, and use other bytes.
        let is_network = |id| self.folds[id].buffer.channel != Channel::Gpu;
        if self.flight.over(span).any(is_network) {
            return None;
        }
        let buffer =
            Buffer { hold: Hold::Kernel, ..Buffer::contiguous(Channel::Gpu, Access::Write, span) };
        let stack = self.telling_stack();
        let ticket = self.begin_in_block(caller, &buffer, block, stack, true)?;
        let sample = checksum::of(buffer.bytes()).unwrap_or(0);
        self.enqueue(stream, Item::Kernel { ticket, sample });
        Some(())
    }

    pub(super) fn kernel_completed(&mut self, ticket: Ticket, sample: u64) {
        let fold = &mut self.folds[ticket.fold];
        if std::mem::take(&mut fold.has_clashed)
            && checksum::of(fold.buffer.bytes()).is_some_and(|now| now != sample)
        {
            self.log.ring.set_tally(fold.slot, Tally::Received, fold.buffer.span.len() + 1);
        }
        self.abandon_transfers(&[ticket]);
    }
}
