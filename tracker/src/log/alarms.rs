//! Under `--on-hazard`: the hazards of which one process can be sure at once, each cause once.

use pinwatch_trace::{Site, Span};
use rustc_hash::FxHashSet;

use super::{Log, Written};
use crate::host::Host;

/// Each stands for the rule of the same name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hazard {
    StaleRegistration,
    StaleCudaRegistration,
    FreedInFlight,
    /// The same rule, for a buffer whose function has returned.
    FrameGone,
    UseAfterRelease,
    OutOfBounds,
    OverlappingBuffers,
    UnsynchronizedGpuWork,
    AccessInFlight,
    ModifiedInFlight,
}

pub struct Alarm {
    pub hazard: Hazard,
    pub span: Span,
    /// The call at fault, and the earlier one that it is at odds with.
    pub sites: [Site; 2],
}

/// There are no more causes than pairs of stacks.
#[derive(Default)]
pub struct Alarms {
    raised: FxHashSet<(Hazard, [Site; 2])>,
    due: Vec<Alarm>,
}

impl<H: Host> Log<H> {
    pub fn enable_alarms(&mut self) {
        self.alarms = Some(Alarms::default());
    }

    /// `record` is that of the call at fault.
    pub fn raise(&mut self, hazard: Hazard, record: &Written, earlier: Site) {
        let sites = [record.site, earlier];
        if let Some(alarms) = &mut self.alarms
            && alarms.raised.insert((hazard, sites))
        {
            alarms.due.push(Alarm { hazard, span: record.span, sites });
            self.hurry();
        }
    }

    #[inline]
    pub fn take_alarm(&mut self) -> Option<Alarm> {
        self.alarms.as_mut()?.due.pop()
    }

    #[inline]
    pub fn has_alarm(&self) -> bool {
        self.alarms.as_ref().is_some_and(|alarms| !alarms.due.is_empty())
    }

    /// The inverse of [`Self::call_id`].
    pub fn call_name(&self, id: u16) -> &'static str {
        self.calls.iter().find(|&(_, &known)| known == id).map_or("unknown", |(name, _)| name)
    }
}
