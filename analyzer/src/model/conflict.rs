//! Something that touched a buffer while it was in flight.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{
    Chance, Event, Hold, Interference, Intrusion, KernelUse, Loan, Note, Record, Span, Trace,
    Transfer,
};

use super::History;
use super::gpu::is_library_work;

#[derive(Debug)]
pub struct Conflict<'t> {
    /// Its span is the affected bytes, and its site is the call that touched them.
    pub record: &'t Record,
    pub how: Intrusion,
    pub in_flight: (&'t Record, Transfer),
    /// The transfer that overlapped it, if that is what happened.
    pub intruder: Option<(&'t Record, Transfer)>,
    pub allocation: Option<&'t Record>,
    /// What is known of a kernel on either side, and whether that is the intruder.
    pub kernel: KernelUse,
    pub is_kernel_intruder: bool,
    /// What happened to wait for the work in flight.
    pub chance: Chance,
    /// Unless a buffer in flight was plainly freed: what else happened, and to which memory.
    pub loan: Option<(Loan, Span)>,
}

impl<'t> Conflict<'t> {
    pub(super) fn of(history: &History<'t>, trace: &Trace, record: &'t Record) -> Option<Self> {
        let Event::Interference(Interference { transfer, other, how }) = record.event else {
            return None;
        };
        let (in_flight, intruder) = (history.transfer(transfer)?, history.transfer(other));
        let is_librarys =
            intruder.into_iter().chain([in_flight]).any(|it| is_library_work(trace, it));
        let allocation = record.get(Interference::BLOCK).and_then(|seq| history.record(seq));
        let evidence = history.evidence.get(&record.seq);
        (record.get(WEIGHT) > 0 && !is_librarys).then_some(Self {
            record,
            how,
            in_flight,
            intruder,
            allocation,
            kernel: evidence.map_or(KernelUse::None, |it| it.kernel),
            is_kernel_intruder: evidence.is_some_and(|it| it.is_of_intruder),
            chance: evidence.map_or(Chance::None, |it| it.chance),
            loan: history.loans.get(&record.seq).and_then(|note| match note.event {
                Note::Loan(loan) => Some((loan, note.span)),
                _ => None,
            }),
        })
    }

    /// Whether a receive's messages all ended before the shared bytes.
    pub fn stops_short(&self) -> bool {
        self.intruder.into_iter().chain([self.in_flight]).any(|(record, transfer)| {
            let is_plain = transfer.layout == 0 && transfer.hold != Hold::Kernel;
            let received = record.get(Transfer::RECEIVED).filter(|_| is_plain);
            received
                .is_some_and(|it| record.span.start.saturating_add(it) <= self.record.span.start)
        })
    }
}
