//! One GPU's context, with a stream, two buffers and a stopwatch.

use std::ptr::null_mut;

use anyhow::{Result, ensure};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUevent, CUstream, CUstream_flags};

/// Large enough to hide the cost of starting a copy, even on NVLink.
pub const BUFFER_BYTES: usize = 64 << 20;

/// Its handles and buffers stay valid until the process ends.
pub struct Context {
    /// The GPU's position in the machine's list.
    pub number: usize,
    pub handle: CUcontext,
    pub stream: CUstream,
    pub outgoing: CUdeviceptr,
    pub incoming: CUdeviceptr,
    start: CUevent,
    stop: CUevent,
}

impl Context {
    pub fn open(number: usize, device: CUdevice) -> Result<Self> {
        let (handle, stream, start, stop) = (null_mut(), null_mut(), null_mut(), null_mut());
        let mut new = Self { number, handle, stream, outgoing: 0, incoming: 0, start, stop };
        // SAFETY: each call writes one handle, to a field of its type.
        unsafe {
            call!(cuDevicePrimaryCtxRetain(&mut new.handle, device))?;
            new.enter()?;
            call!(cuStreamCreate(&mut new.stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            call!(cuEventCreate(&mut new.start, 0))?;
            call!(cuEventCreate(&mut new.stop, 0))?;
            call!(cuMemAlloc_v2(&mut new.outgoing, BUFFER_BYTES))?;
            call!(cuMemAlloc_v2(&mut new.incoming, BUFFER_BYTES))?;
        }
        Ok(new)
    }

    pub fn enter(&self) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { call!(cuCtxSetCurrent(self.handle)) }
    }

    pub fn finish(&self) -> Result<()> {
        // SAFETY: the stream is valid.
        unsafe { call!(cuStreamSynchronize(self.stream)) }
    }

    /// The GPU's seconds for the work that `queue` puts on the stream, in each of some rounds.
    /// An untimed round comes first, to wake the link and touch the pages.
    pub fn time(&self, rounds: usize, queue: impl Fn() -> Result<()>) -> Result<Vec<f64>> {
        let round = || {
            let mut milliseconds = 0.0;
            self.record(self.start)?;
            queue()?;
            self.record(self.stop)?;
            self.finish()?;
            // SAFETY: the events are valid, and it writes one float.
            unsafe { call!(cuEventElapsedTime(&mut milliseconds, self.start, self.stop)) }?;
            ensure!(milliseconds > 0.0, "the driver timed a copy at {milliseconds} ms");
            Ok(f64::from(milliseconds) / 1e3)
        };
        round()?;
        (0..rounds).map(|_| round()).collect()
    }

    /// Within a round, has the other GPU's work start after this stopwatch starts and end before
    /// it stops. Two GPUs' events cannot be compared.
    pub fn include(&self, other: &Self, queue_both: impl Fn() -> Result<()>) -> Result<()> {
        other.wait_for(self.start)?;
        queue_both()?;
        other.record(other.stop)?;
        self.wait_for(other.stop)
    }

    fn record(&self, event: CUevent) -> Result<()> {
        self.enter()?;
        // SAFETY: the event and the stream are valid.
        unsafe { call!(cuEventRecord(event, self.stream)) }
    }

    fn wait_for(&self, event: CUevent) -> Result<()> {
        self.enter()?;
        // SAFETY: the event and the stream are valid.
        unsafe { call!(cuStreamWaitEvent(self.stream, event, 0)) }
    }
}

/// Rounds to a thousandth, since further digits are noise.
pub fn rounded(figure: f64) -> f64 {
    (figure * 1e3).round() / 1e3
}

/// The rate in GB/s of `copies` copies of a whole buffer.
pub fn rate(copies: usize, seconds: f64) -> f64 {
    rounded((copies * BUFFER_BYTES) as f64 / seconds / 1e9)
}
