//! The blocking calls that a process was in when its trace ended, and the groups that it belongs to.

use std::time::SystemTime;

use pinwatch_trace::{self as trace, Awaited, Note, Record, Span, Trace, facts};

use crate::report::Role;
use crate::report::post_mortem::{CurrentCall, Membership, Operation, Part, WORLD, call_and_site};
use crate::rules::Context;

/// The library writes no more calls, or operations of one, than this.
const MAX_LISTED: usize = 256;

/// Older traces say nothing on calls that block, or on how a process ended.
pub fn are_recorded(trace: &Trace) -> bool {
    trace.notes.iter().any(|note| matches!(note.event, Note::CurrentCall(_)))
}

pub fn of(context: &Context, is_running: bool) -> Vec<CurrentCall> {
    let Trace { notes, identity, .. } = context.trace;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let call = |note: &Record<Note>| {
        let site = note.get(trace::CurrentCall::SITE)?;
        let count = note.get(trace::CurrentCall::OPERATIONS);
        let is_its = |it: &&Record<Note>| matches!(it.event, Note::Awaited(it) if it.call.get() == Some(note.seq) && u64::from(it.position) < count);
        let operations: Vec<_> = notes
            .iter()
            .filter(is_its)
            .filter_map(|it| operation(context, it))
            .take(MAX_LISTED)
            .collect();
        let since = note.get(trace::CurrentCall::SINCE).filter(|_| is_running);
        Some(CurrentCall {
            thread: note.get(trace::CurrentCall::THREAD) as u32,
            step: context.step_at(Role::Call, site, Span::default()),
            seconds: since.map(|it| now.saturating_sub(it.after(identity.started)) / 1_000_000_000),
            omitted: count.saturating_sub(operations.len() as u64),
            operations,
        })
    };
    let places = notes.iter().filter(|note| matches!(note.event, Note::CurrentCall(_)));
    places.take(MAX_LISTED).filter_map(call).collect()
}

fn operation(context: &Context, note: &Record<Note>) -> Option<Operation> {
    let step = context.step_at(Role::Transfer, note.get(Awaited::SITE)?, Span::default());
    let seq = note.get(Awaited::COMMUNICATOR);
    let notes = &context.trace.notes;
    let made =
        seq.and_then(|seq| Some(&notes[notes.binary_search_by_key(&seq, |it| it.seq).ok()?]));
    let (communicator, group) = match made.map(|it| (it, it.event)) {
        _ if seq == Some(Awaited::WORLD) => ("MPI_COMM_WORLD".into(), Some(WORLD.into())),
        Some((note, Note::Communicator(it))) => {
            let made = context.step_at(Role::Creation, note.site, Span::default());
            let kind = if it.is_inter { "intercommunicator" } else { "communicator" };
            (format!("the {kind} from {}", call_and_site(&made)), group_of(it))
        }
        _ => ("a communicator whose making was not seen".into(), None),
    };
    Some(Operation {
        part: match note.get(Awaited::PART) {
            trace::Part::Send => Part::Send,
            trace::Part::Receive => Part::Receive,
            trace::Part::Collective => Part::Collective,
            _ => Part::Other,
        },
        step,
        peer: note.get(Awaited::PEER),
        world_peer: None,
        tag: note.get(Awaited::TAG),
        communicator,
        group,
    })
}

/// The peers on an intercommunicator belong to another group.
fn group_of(communicator: trace::Communicator) -> Option<String> {
    (!communicator.is_inter).then(|| format!("{:016x}", { communicator.group }))
}

pub fn memberships(trace: &Trace) -> Vec<Membership> {
    let world =
        trace.catalog.fact(facts::RANK).and_then(|it| Some((WORLD.into(), it.parse().ok()?)));
    let others = trace.notes.iter().filter_map(|note| match note.event {
        Note::Communicator(it) => Some((group_of(it)?, it.rank as u32)),
        _ => None,
    });
    let all: std::collections::BTreeSet<Membership> = others.chain(world).collect();
    all.into_iter().collect()
}
