//! A value for each way of counting memory.

use pinwatch_trace::Measure;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct ByMeasure<T> {
    pub reserved: T,
    /// `None` without `--memory`.
    pub resident: Option<T>,
    pub pinned: T,
    pub device: T,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Amount {
    pub peak: u64,
    /// For a process that died: what it had then.
    pub at_exit: u64,
}

pub type Amounts = ByMeasure<Amount>;

impl<T> ByMeasure<T> {
    pub fn new(is_measured: bool, mut of: impl FnMut(Measure) -> T) -> Self {
        Self {
            reserved: of(Measure::Reserved),
            resident: is_measured.then(|| of(Measure::Resident)),
            pinned: of(Measure::Pinned),
            device: of(Measure::Device),
        }
    }

    pub fn get(&self, measure: Measure) -> Option<&T> {
        match measure {
            Measure::Reserved => Some(&self.reserved),
            Measure::Resident => self.resident.as_ref(),
            Measure::Pinned => Some(&self.pinned),
            Measure::Device => Some(&self.device),
        }
    }
}

impl Amounts {
    pub fn of(&self, measure: Measure) -> Amount {
        self.get(measure).copied().unwrap_or_default()
    }

    pub fn add(&mut self, other: &Self) {
        *self = Self::new(self.resident.is_some() || other.resident.is_some(), |measure| {
            let (a, b) = (self.of(measure), other.of(measure));
            Amount {
                peak: a.peak.saturating_add(b.peak),
                at_exit: a.at_exit.saturating_add(b.at_exit),
            }
        });
    }
}
