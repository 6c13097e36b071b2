//! Resolves the notes of a trace into the uses and repairs that they describe.

use std::collections::BTreeMap;

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, Hooks, Link, Note, Record, Reference, Trace};

use super::{History, Holder, Repaired, Use};

/// What the notes say about one record.
#[derive(Default)]
struct Subject<'t> {
    block: Option<&'t Record>,
    /// By sequence number, so oldest first.
    holders: BTreeMap<u64, Holder<'t>>,
    stale_keys: Vec<(u64, &'t Record)>,
    fresh: Vec<&'t Record>,
    completion: Option<&'t Record>,
}

impl<'t> History<'t> {
    pub(super) fn resolve_links(&mut self, trace: &'t Trace) {
        self.evidence.extend(trace.notes.iter().filter_map(|note| match note.event {
            Note::Evidence(evidence) => Some((evidence.subject.get()?, evidence)),
            _ => None,
        }));
        self.loans.extend(trace.notes.iter().filter_map(|note| match note.event {
            Note::Loan(loan) => Some((loan.subject.get()?, note)),
            _ => None,
        }));
        let mut subjects: BTreeMap<Option<u64>, Subject> = BTreeMap::new();
        let find = |reference: Reference| self.record(reference.get()?);
        // A record that another stands for may have lost its evidence.
        let is_judged = |subject: Reference| {
            subject.get().is_none()
                || find(subject)
                    .is_some_and(|it| it.get(WEIGHT) > 0 || matches!(it.event, Event::Repair(_)))
        };
        for note in &trace.notes {
            match note.event {
                Note::Link(link) if is_judged(link.subject) => {
                    subjects.entry(link.subject.get()).or_default().add_link(link, find);
                }
                Note::StaleKey(key) if let Some(subject) = subjects.get_mut(&key.subject.get()) => {
                    subject.stale_keys.extend(key.registration.get().zip(find(key.work_request)));
                }
                Note::Fresh(fresh)
                    if let Some(subject) = subjects.get_mut(&fresh.subject.get()) =>
                {
                    subject.fresh.extend(find(fresh.registration));
                }
                _ => {}
            }
        }
        for record in &trace.records {
            if let Event::Completion(it) = record.event
                && let Some(subject) = subjects.get_mut(&Some(it.transfer))
            {
                subject.completion = Some(record);
            }
        }
        for (seq, subject) in subjects {
            match seq.and_then(|seq| self.record(seq)) {
                None => self.dangling.extend(subject.holders.into_values()),
                Some(record) => self.add_subject(trace, record, subject),
            }
        }
    }

    fn add_subject(&mut self, trace: &'t Trace, record: &'t Record, subject: Subject<'t>) {
        let Subject { block, holders, stale_keys, fresh, completion } = subject;
        let layout = match record.event {
            Event::Repair(repair) => {
                for holder in holders.into_values() {
                    let causes = holder.releases.iter().chain([&holder.record]);
                    self.repair_positions.extend(causes.map(|it| (it.seq, self.repairs.len())));
                    self.repairs.push(Repaired { record, repair, holder });
                }
                return;
            }
            Event::Transfer(it) => trace.catalog.layouts.get(&{ it.layout }).map(Vec::as_slice),
            _ => None,
        };
        let (stale, earlier_buffers) =
            holders.into_values().partition(|it| it.registration().is_some());
        self.uses.push(Use {
            record,
            allocation: block,
            stale,
            earlier_buffers,
            fresh,
            stale_keys,
            completion,
            layout,
        });
    }
}

impl<'t> Subject<'t> {
    fn add_link(&mut self, link: Link, find: impl Fn(Reference) -> Option<&'t Record>) {
        let Some(record) = find(link.holder) else { return };
        self.block = find(link.block);
        let holder = self.holders.entry(record.seq).or_insert_with(|| {
            let heard = [(Hooks::OpenMpi, link.heard_by_open_mpi), (Hooks::Ucx, link.heard_by_ucx)];
            Holder {
                record,
                allocation: find(link.holder_block),
                releases: Vec::new(),
                routes: link.routes,
                free: None,
                heard: heard.into_iter().filter_map(|(hooks, has)| has.then_some(hooks)).collect(),
                was_registered: link.was_registered,
            }
        });
        match find(link.cause) {
            Some(cause) if matches!(cause.event, Event::Free(_)) => holder.free = Some(cause),
            cause => holder.releases.extend(cause),
        }
    }
}
