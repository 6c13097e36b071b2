//! Spares a buffer that is transferred in a tight loop most checks of its witness.
//!
//! Replacing pages takes system calls, which break the loop's beat. So a check is skipped only
//! while transfers come as quickly as they ever have, and never for long.

/// In nanoseconds. The slack is less than it takes to replace the smallest watched buffer.
const SLACK: u64 = 1500;
const LONGEST_UNCHECKED: u64 = 100_000;
/// How many of the first transfers.
const ALWAYS_CHECKED: u32 = 16;

#[derive(Default)]
pub struct Cadence {
    checks: u32,
    checked_at: u64,
    seen_at: u64,
    shortest_gap: Option<u64>,
}

impl Cadence {
    /// Counts a transfer, and returns whether it needs a check. The clock must stand still during
    /// checks, or one buffer's check would break another's beat.
    pub fn is_due(&mut self, now: u64) -> bool {
        let gap = now.wrapping_sub(std::mem::replace(&mut self.seen_at, now));
        let shortest = *self.shortest_gap.insert(self.shortest_gap.map_or(gap, |it| it.min(gap)));
        self.checks < ALWAYS_CHECKED
            || gap - shortest > SLACK
            || now.wrapping_sub(self.checked_at) > LONGEST_UNCHECKED
    }

    pub fn note_checked(&mut self) {
        self.checks = self.checks.saturating_add(1);
        self.checked_at = self.seen_at;
    }

    pub fn was_just_checked(&self) -> bool {
        self.checked_at == self.seen_at
    }
}
