//! Measures copies between each two GPUs, with peer access off and then on.

use anyhow::{Context as _, Result};

use super::context::{BUFFER_BYTES, Context, rate, rounded};
use crate::doctor::machine::collect::child::{step, without_panic};
use crate::doctor::machine::facts::{Machine, PeerCopies};

const ROUNDS: usize = 3;
const COPIES: usize = 2;
const SMALL_COPIES: usize = 100;
const SMALL_BYTES: usize = 4;
const CHECKED_BYTES: usize = 1 << 20;

/// One pair's failure does not stop the others. The first error is returned.
pub fn measure(machine: &mut Machine, contexts: &[Context]) -> Result<()> {
    let mut outcome = Ok(());
    for (place, a) in contexts.iter().enumerate() {
        for b in &contexts[place + 1..] {
            outcome = outcome.and(without_panic(|| measure_pair(machine, a, b)));
        }
    }
    outcome
}

fn measure_pair(machine: &mut Machine, a: &Context, b: &Context) -> Result<()> {
    attempt(machine, a, b, false, |results| measure_copies(results, a, b))?;
    let is_granted = |from: &Context, to: &Context| machine.peer_access.get(from.number, to.number);
    if is_granted(a, b) != Some(true) || is_granted(b, a) != Some(true) {
        return Ok(());
    }
    attempt(machine, a, b, true, |results| {
        let measured = set_access(a, b, true)
            .and_then(|()| set_access(b, a, true))
            .and_then(|()| measure_copies(results, a, b));
        // Without NVSwitch, a GPU can have only eight peers at once.
        measured.and(set_access(a, b, false)).and(set_access(b, a, false))
    })
}

/// Reports the copies as unfinished before it starts them: if they hang, nothing can be said later.
fn attempt(
    machine: &mut Machine,
    a: &Context,
    b: &Context,
    has_access: bool,
    measure: impl FnOnce(&mut PeerCopies) -> Result<()>,
) -> Result<()> {
    let (select, access): (fn(&mut Machine) -> &mut PeerCopies, _) = match has_access {
        true => (|machine| &mut machine.peers_on, "on"),
        false => (|machine| &mut machine.peers_off, "off"),
    };
    let (a, b) = (a.number, b.number);
    let doing = format!("copying between GPUs {a} and {b} with peer access {access}");
    select(machine).finished.set_both(a, b, false);
    step(machine, &doing);
    measure(select(machine)).context(doing)?;
    select(machine).finished.set_both(a, b, true);
    Ok(())
}

fn set_access(from: &Context, to: &Context, on: bool) -> Result<()> {
    from.enter()?;
    // SAFETY: the handle is valid.
    unsafe {
        match on {
            true => call!(cuCtxEnablePeerAccess(to.handle, 0)),
            false => call!(cuCtxDisablePeerAccess(to.handle)),
        }
    }
}

fn measure_copies(results: &mut PeerCopies, a: &Context, b: &Context) -> Result<()> {
    for (from, to) in [(a, b), (b, a)] {
        let time = |count, bytes| {
            best_seconds(from, || (0..count).try_for_each(|_| copy(from, to, bytes)))
        };
        let (row, column) = (from.number, to.number);
        results.intact.set(row, column, arrives_intact(from, to)?);
        results.one_way_gbs.set(row, column, rate(COPIES, time(COPIES, BUFFER_BYTES)?));
        let latency = time(SMALL_COPIES, SMALL_BYTES)? / SMALL_COPIES as f64;
        results.latency_us.set(row, column, rounded(latency * 1e6));
    }
    let exchange = || copy(a, b, BUFFER_BYTES).and_then(|()| copy(b, a, BUFFER_BYTES));
    let seconds = best_seconds(a, || a.include(b, || (0..COPIES).try_for_each(|_| exchange())))?;
    results.both_ways_gbs.set_both(a.number, b.number, rate(2 * COPIES, seconds));
    Ok(())
}

/// The best round, so that one disturbed round cannot make a sound pair look faulty.
fn best_seconds(context: &Context, queue: impl Fn() -> Result<()>) -> Result<f64> {
    Ok(context.time(ROUNDS, queue)?.into_iter().fold(f64::INFINITY, f64::min))
}

/// Queues a copy on the sender's stream.
fn copy(from: &Context, to: &Context, bytes: usize) -> Result<()> {
    from.enter()?;
    let (target, source) = (to.incoming, from.outgoing);
    // SAFETY: the handles are valid, and no caller asks for more than a buffer holds.
    unsafe { call!(cuMemcpyPeerAsync(target, to.handle, source, from.handle, bytes, from.stream)) }
}

/// A misrouted peer copy can report success, at a fine rate, and deliver nothing.
fn arrives_intact(from: &Context, to: &Context) -> Result<bool> {
    let sent: Vec<u8> = (1..=251).collect::<Vec<u8>>().repeat(CHECKED_BYTES / 251);
    let mut received = vec![0u8; sent.len()];
    let length = sent.len();
    // SAFETY: all four buffers hold `length` bytes. The driver is done with pageable memory when
    // a copy call returns.
    unsafe {
        to.enter()?;
        call!(cuMemcpyHtoDAsync_v2(to.incoming, received.as_ptr().cast(), length, to.stream))?;
        to.finish()?;
        from.enter()?;
        call!(cuMemcpyHtoDAsync_v2(from.outgoing, sent.as_ptr().cast(), length, from.stream))?;
        copy(from, to, length)?;
        from.finish()?;
        to.enter()?;
        call!(cuMemcpyDtoHAsync_v2(received.as_mut_ptr().cast(), to.incoming, length, to.stream))?;
        to.finish()?;
    }
    Ok(received == sent)
}
