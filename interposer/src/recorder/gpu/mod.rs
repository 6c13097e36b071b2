//! A GPU driver's memory, and the work that is queued on it.

mod graphs;
mod held;
mod holdings;
mod kernels;
mod memory;
mod order;
mod repeats;
mod shape;
mod sharing;
mod starts;
mod strays;
mod tallies;
mod waits;
mod work;

pub use self::kernels::Parameters;
pub use self::memory::{Extent, GpuBlock};
pub use self::order::{LEGACY_STREAM, Stream};
pub use self::shape::{Shape, Side};
pub use self::starts::may_be_gpu_block;
pub use self::strays::is_kind_in_doubt;
pub use self::work::{Begun, Work};

#[derive(Default)]
pub struct Gpu {
    memory: memory::Memory,
    strays: strays::Strays,
    sharing: sharing::Sharing,
    holdings: holdings::Holdings,
    order: order::Order,
    graphs: graphs::Graphs,
    kernels: kernels::Kernels,
    layouts: shape::Layouts,
    repeats: repeats::Repeats,
    /// How many calls have been told apart by their stacks.
    stacks_taken: u32,
    /// The call that is completing queued work.
    pub waiter: &'static str,
    /// A context is ending. What goes with it was never released by the program.
    is_tearing_down: bool,
}
