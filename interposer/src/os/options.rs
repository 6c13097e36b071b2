//! The options that change what is recorded, or what is done besides.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::SLOT_BYTES;

use crate::os::warning;

const DEFAULT_VERIFY_MIB: usize = 16;
const DEFAULT_GUARD_MIB: usize = 1024;
const DEFAULT_WATCH_MIB: usize = 1024;
const GUARD: u8 = 1;
const MEMORY: u8 = 2;
const WATCH_ACCESS: u8 = 4;
const VERIFY: u8 = 8;

/// How many messages are kept one by one. Zero without `--verify`.
static VERIFIED_MESSAGES: AtomicUsize = AtomicUsize::new(0);
static WATCH_BOUND: AtomicUsize = AtomicUsize::new(0);
static EXTRAS: AtomicU8 = AtomicU8::new(0);

/// Needs no memory.
pub fn is_set(name: &CStr) -> bool {
    // SAFETY: `name` ends in a NUL, and so does a value.
    let value = unsafe { libc::getenv(name.as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let value = value.map_or(&[][..], |value| value.to_bytes().trim_ascii());
    !["", "0", "n", "no", "off", "false"]
        .iter()
        .any(|off| value.eq_ignore_ascii_case(off.as_bytes()))
}

/// For what is on unless the user says otherwise.
pub fn is_turned_off(name: &CStr) -> bool {
    // SAFETY: `name` ends in a NUL, and a value has at least that.
    !is_set(name) && unsafe { libc::getenv(name.as_ptr()).as_ref() }.is_some_and(|&it| it != 0)
}

/// Runs when the library is loaded, since reservations precede the first MPI or CUDA call.
pub fn read_extras() {
    let extras = [
        (c"PINWATCH_GUARD", GUARD),
        (c"PINWATCH_MEMORY", MEMORY),
        (c"PINWATCH_WATCH_ACCESS", WATCH_ACCESS),
        (c"PINWATCH_VERIFY", VERIFY),
    ];
    EXTRAS.store(extras.iter().filter(|it| is_set(it.0)).map(|it| it.1).sum(), Relaxed);
}

/// Runs when the trace starts.
pub fn read() {
    read_extras();
    if watches_accesses() {
        let bound = mebibytes("PINWATCH_WATCH_MIB", 0, DEFAULT_WATCH_MIB);
        WATCH_BOUND.store(bound.saturating_mul(1 << 20), Relaxed);
    }
    let mebibytes = match EXTRAS.load(Relaxed) & VERIFY != 0 {
        true => mebibytes("PINWATCH_VERIFY_MIB", 1, DEFAULT_VERIFY_MIB),
        false => 0,
    };
    VERIFIED_MESSAGES.store(mebibytes.saturating_mul((1 << 20) / SLOT_BYTES), Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnHazard {
    Warn,
    Stop,
    Abort,
}

pub fn on_hazard() -> Option<OnHazard> {
    let setting =
        std::env::var_os("PINWATCH_ON_HAZARD").filter(|_| is_set(c"PINWATCH_ON_HAZARD"))?;
    Some(match &setting.to_string_lossy().trim().to_ascii_lowercase()[..] {
        "warn" => OnHazard::Warn,
        "stop" => OnHazard::Stop,
        "abort" => OnHazard::Abort,
        _ => {
            warning::bad_setting(&format!(
                "PINWATCH_ON_HAZARD is {setting:?}, not warn, stop or abort; using warn"
            ));
            OnHazard::Warn
        }
    })
}

/// The most bytes that the guard keeps out of use.
pub fn guard_bound() -> u64 {
    mebibytes("PINWATCH_GUARD_MIB", 0, DEFAULT_GUARD_MIB).saturating_mul(1 << 20) as u64
}

/// The most bytes that `--watch-access` takes for its copies.
pub fn watch_bound() -> usize {
    WATCH_BOUND.load(Relaxed)
}

fn mebibytes(name: &str, least: usize, default: usize) -> usize {
    let setting = std::env::var_os(name).unwrap_or_default();
    let text = setting.to_string_lossy();
    match text.trim().parse() {
        Ok(mebibytes) if mebibytes >= least => mebibytes,
        _ if text.trim().is_empty() => default,
        _ => {
            warning::bad_setting(&format!(
                "{name} is {text:?}, not a whole number of {least} or more; using {default}"
            ));
            default
        }
    }
}

/// Whether any of the next four may hold.
#[inline(always)]
pub fn has_extras() -> bool {
    EXTRAS.load(Relaxed) != 0
}

#[inline]
pub fn guards() -> bool {
    EXTRAS.load(Relaxed) & GUARD != 0
}

#[inline]
pub fn measures() -> bool {
    EXTRAS.load(Relaxed) & MEMORY != 0
}

#[inline]
pub fn watches_accesses() -> bool {
    EXTRAS.load(Relaxed) & WATCH_ACCESS != 0
}

#[inline]
pub fn verifies() -> bool {
    verified_messages() > 0
}

#[inline]
pub fn verified_messages() -> usize {
    VERIFIED_MESSAGES.load(Relaxed)
}
