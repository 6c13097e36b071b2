//! The options that change what is recorded, read once when the trace starts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::SLOT_BYTES;

const DEFAULT_VERIFY_MIB: usize = 16;

/// How many messages are kept one by one. Zero without `--verify`.
static VERIFIED_MESSAGES: AtomicUsize = AtomicUsize::new(0);

pub fn is_set(name: &str) -> bool {
    let is_off = |value: &str| {
        ["", "0", "n", "no", "off", "false"]
            .iter()
            .any(|off| value.trim().eq_ignore_ascii_case(off))
    };
    std::env::var(name).is_ok_and(|value| !is_off(&value))
}

pub fn read() {
    let mebibytes =
        std::env::var("PINWATCH_VERIFY_MIB").ok().and_then(|text| text.trim().parse().ok());
    let messages = mebibytes.unwrap_or(DEFAULT_VERIFY_MIB).saturating_mul((1 << 20) / SLOT_BYTES);
    VERIFIED_MESSAGES.store(if is_set("PINWATCH_VERIFY") { messages.max(1) } else { 0 }, Relaxed);
}

#[inline]
pub fn verifies() -> bool {
    verified_messages() > 0
}

#[inline]
pub fn verified_messages() -> usize {
    VERIFIED_MESSAGES.load(Relaxed)
}
