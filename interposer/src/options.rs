//! The options that change what is recorded, read once when the trace starts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::SLOT_BYTES;

use crate::warning;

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
    let mebibytes = if is_set("PINWATCH_VERIFY") { verify_mebibytes() } else { 0 };
    VERIFIED_MESSAGES.store(mebibytes.saturating_mul((1 << 20) / SLOT_BYTES), Relaxed);
}

fn verify_mebibytes() -> usize {
    let setting = std::env::var_os("PINWATCH_VERIFY_MIB").unwrap_or_default();
    let text = setting.to_string_lossy();
    match text.trim().parse() {
        Ok(mebibytes @ 1..) => mebibytes,
        _ if text.trim().is_empty() => DEFAULT_VERIFY_MIB,
        _ => {
            warning::bad_setting(&format!(
                "PINWATCH_VERIFY_MIB is {text:?}, not a whole number above 0; using {DEFAULT_VERIFY_MIB}"
            ));
            DEFAULT_VERIFY_MIB
        }
    }
}

#[inline]
pub fn verifies() -> bool {
    verified_messages() > 0
}

#[inline]
pub fn verified_messages() -> usize {
    VERIFIED_MESSAGES.load(Relaxed)
}
