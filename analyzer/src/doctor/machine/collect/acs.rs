//! Finds Access Control Services among a port's extended capabilities.

use crate::doctor::machine::facts::Acs;

const FIRST_CAPABILITY: usize = 0x100;
const ACS_ID: u32 = 0x000d;
/// P2P Request Redirect, P2P Completion Redirect and P2P Egress Control. The other bits of the
/// control register check requests, and divert none.
const DIVERTING: u32 = 1 << 2 | 1 << 3 | 1 << 5;

/// Without root, the kernel gives only the first 64 bytes of `config`, and the state is unknown.
pub fn state(config: &[u8]) -> Option<Acs> {
    let word = |at: usize| Some(u32::from_le_bytes(*config.get(at..)?.first_chunk()?));
    let mut at = FIRST_CAPABILITY;
    // Bounded, because a faulty device's list may loop.
    for _ in 0..config.len() / 4 {
        // A port that does not answer reads as all ones.
        let header = word(at).filter(|&header| header != u32::MAX)?;
        if header & 0xffff == ACS_ID {
            let control = word(at + 4)? >> 16;
            return Some(if control & DIVERTING == 0 { Acs::Off } else { Acs::On });
        }
        at = (header >> 20) as usize & !3;
        if at < FIRST_CAPABILITY {
            return Some(Acs::Absent);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const AER_THEN_0X148: (usize, u32) = (0x100, 0x1481_0001);
    const ACS_LAST: (usize, u32) = (0x148, 0x0001_000d);

    fn config(words: &[(usize, u32)]) -> Vec<u8> {
        let mut config = vec![0; 4096];
        for &(at, word) in words {
            config[at..at + 4].copy_from_slice(&word.to_le_bytes());
        }
        config
    }

    #[test]
    fn only_the_control_register_turns_it_on() {
        let with = |registers| state(&config(&[AER_THEN_0X148, ACS_LAST, (0x14c, registers)]));
        assert_eq!(with(0x001d_005f), Some(Acs::On));
        assert_eq!(with(0x0000_005f), Some(Acs::Off));
        assert_eq!(with(0x0001_005f), Some(Acs::Off));
    }

    #[test]
    fn the_acs_violation_flag_of_error_reporting_is_not_acs() {
        let violation = 1 << 21;
        let aer = [(0x100, 0x0001_0001), (0x104, violation), (0x108, violation)];
        assert_eq!(state(&config(&aer)), Some(Acs::Absent));
    }

    #[test]
    fn what_cannot_be_read_is_unknown() {
        let on = config(&[AER_THEN_0X148, ACS_LAST, (0x14c, 0x001d_005f)]);
        for length in [0, 64, 256, 0x14e] {
            assert_eq!(state(&on[..length]), None, "{length} bytes");
        }
        assert_eq!(state(&[0xff; 4096]), None);
        assert_eq!(state(&config(&[(0x100, 0x1001_0001)])), None, "a loop");
    }
}
