//! The transfers between rank 0, which leads, and a partner that does as it is told.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::cuda::DeviceBlock;
use super::mpi::Mpi;
use crate::doctor::stack::protocol::Direction;
use crate::doctor::stack::routes::MESSAGE_BYTES;

pub const LEADER: usize = 0;
const BANDWIDTH_TIME: Duration = Duration::from_millis(300);
const MIN_ROUNDS: usize = 7;

// An order to the partner is one of these, and the byte that a message is filled with.
const SEND: u8 = 0;
const CHECK: u8 = 1;
const BOUNCE: u8 = 2;
const QUIT: u8 = 3;
const CHECK_ON_DEVICE: u8 = 4;

pub struct Leader<'a> {
    mpi: &'a Mpi,
    partner: usize,
    filling: u8,
}

/// Its memory is never released, so no registration of it goes stale.
fn permanent_buffer() -> &'static mut [u8] {
    vec![1; MESSAGE_BYTES].leak()
}

fn fill(buffer: &mut [u8], filling: u8) {
    // SAFETY: exactly the slice. Unlike `fill`, this is quick in a debug build too.
    unsafe { buffer.as_mut_ptr().write_bytes(filling, buffer.len()) };
}

fn is_filled(buffer: &[u8], filling: u8) -> bool {
    buffer[0] == filling && buffer[1..] == buffer[..buffer.len() - 1]
}

fn message_in(block: &DeviceBlock) -> *mut [u8] {
    std::ptr::slice_from_raw_parts_mut(block.0 as *mut u8, MESSAGE_BYTES)
}

impl<'a> Leader<'a> {
    /// Some stacks connect only at the first large transfer, and take long over it.
    pub fn connect(mpi: &'a Mpi, partner: usize) -> Result<Self> {
        let leader = Self { mpi, partner, filling: 0 };
        leader.bounce(permanent_buffer())?;
        Ok(leader)
    }

    /// Whether the right bytes arrived. They are never zero, nor those of a recent transfer.
    pub fn transfer(&mut self, buffer: &mut [u8], direction: Direction) -> Result<bool> {
        self.filling = self.filling % u8::MAX + 1;
        let Self { mpi, partner, filling } = *self;
        if direction == Direction::Send {
            let mut is_right = [0];
            fill(buffer, filling);
            mpi.send(&[CHECK, filling], partner)?;
            mpi.send(buffer, partner)?;
            mpi.recv(&mut is_right, partner)?;
            Ok(is_right == [1])
        } else {
            fill(buffer, 0);
            mpi.send(&[SEND, filling], partner)?;
            mpi.recv(buffer, partner)?;
            Ok(is_filled(buffer, filling))
        }
    }

    /// Whether the right bytes arrived in the partner's device memory.
    pub fn send_from_device(&mut self, block: &DeviceBlock) -> Result<bool> {
        self.filling = self.filling % u8::MAX + 1;
        let mut is_right = [0];
        block.fill(self.filling)?;
        self.mpi.send(&[CHECK_ON_DEVICE, self.filling], self.partner)?;
        // SAFETY: the library takes device memory, and the block is larger than a message.
        unsafe { self.mpi.send_from(message_in(block), self.partner) }?;
        self.mpi.recv(&mut is_right, self.partner)?;
        Ok(is_right == [1])
    }

    /// Measured by the median round trip of one buffer, since a cache speeds up reuse.
    pub fn bytes_per_second(&self) -> Result<u64> {
        let (buffer, start, mut rounds) = (permanent_buffer(), Instant::now(), Vec::new());
        while rounds.len() < MIN_ROUNDS || start.elapsed() < BANDWIDTH_TIME {
            rounds.push(self.bounce(buffer)?);
        }
        rounds.sort();
        Ok((2.0 * MESSAGE_BYTES as f64 / rounds[rounds.len() / 2].as_secs_f64()) as u64)
    }

    fn bounce(&self, buffer: &mut [u8]) -> Result<Duration> {
        self.mpi.send(&[BOUNCE, 0], self.partner)?;
        let start = Instant::now();
        self.mpi.send(buffer, self.partner)?;
        self.mpi.recv(buffer, self.partner)?;
        Ok(start.elapsed())
    }

    pub fn dismiss(self) -> Result<()> {
        self.mpi.send(&[QUIT, 0], self.partner)
    }
}

pub fn serve(mpi: &Mpi, before_each_order: impl Fn()) -> Result<()> {
    let buffer = permanent_buffer();
    loop {
        before_each_order();
        let mut order = [QUIT, 0];
        mpi.recv(&mut order, LEADER)?;
        match order {
            [SEND, filling] => {
                fill(buffer, filling);
                mpi.send(buffer, LEADER)?;
            }
            [CHECK, filling] => {
                fill(buffer, 0);
                mpi.recv(buffer, LEADER)?;
                mpi.send(&[is_filled(buffer, filling).into()], LEADER)?;
            }
            [CHECK_ON_DEVICE, filling] => {
                // It is never freed, so that no address comes back on this side.
                let block = DeviceBlock::allocate()?;
                // SAFETY: the library takes device memory, and the block is larger than a message.
                unsafe { mpi.recv_into(message_in(&block), LEADER) }?;
                block.read(buffer)?;
                mpi.send(&[is_filled(buffer, filling).into()], LEADER)?;
            }
            [BOUNCE, _] => {
                mpi.recv(buffer, LEADER)?;
                mpi.send(buffer, LEADER)?;
            }
            _ => return Ok(()),
        }
    }
}
