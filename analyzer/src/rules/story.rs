//! Turns records into the steps of a finding.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{
    Access, Channel, Event, Hold, Lent, Record, Route, Site, Span, Transfer, facts,
};

use super::Context;
use crate::model::{Conflict, Holder, InvalidAccess, Use};
use crate::report::{Address, Finding, Level, Location, Role, Step, words};

/// A step lists no more callers than this.
const MAX_CALLERS: usize = 8;

impl Context<'_> {
    /// Labelled as "CALL `verb` SIZE at ADDRESS".
    pub fn step(&self, role: Role, verb: &str, record: &Record) -> Step {
        let (span, mut step) = (record.span, self.step_at(role, record.site, record.span));
        let what = match (role, &*step.call) {
            (Role::Release, "free") => block(span),
            _ => format!("{} at {:#x}", words::bytes(span.len()), span.start),
        };
        step.label = format!("{} {verb} {what}", step.api);
        if role == Role::Transfer && record.get(REPEATS) > 1 && !self.has_exact_callers() {
            step.label += " (this old trace has only the callers of the line's first call)";
        }
        if let Event::Release(release) = record.event
            && release.witnessed
            && (step.stack.is_empty() || release.route == Route::Unseen && !release.by_driver)
        {
            if step.stack.is_empty() && release.route == Route::Unseen {
                step.label = format!("an unknown call {verb} {what} without passing through libc");
            }
            step.between = [(Role::After, release.after), (Role::Before, release.before)]
                .map(|(role, site)| {
                    let step = self.step_at(role, site, span);
                    Step { label: format!("{} this {}", words::name_of(role), step.api), ..step }
                })
                .into();
        }
        step
    }

    pub fn step_at(&self, role: Role, site: Site, span: Span) -> Step {
        let stack = self.symbols.stack(&self.trace.catalog, site.stack);
        let call = self.trace.catalog.call(site.call).to_owned();
        let callers = if self.has_exact_callers() { stack.callers() } else { Vec::new() };
        let library_frame = stack.library_frame();
        let mut step = Step {
            role,
            api: stack.api.unwrap_or_else(|| call.clone()),
            call,
            address: Address(span.start),
            length: span.len(),
            source: stack.site.as_ref().and_then(|site| self.source_line(site)),
            site: stack.site,
            stack: stack.frames,
            library_frame,
            ..Step::default()
        };
        for frame in callers.into_iter().take(MAX_CALLERS) {
            step.add_caller(frame, self.source_line(&step.stack[frame]));
        }
        step
    }

    /// Format version 1, which is known by its lack of a page size, counted a repeat in the record
    /// of the first call from the same line, whoever had called that line.
    fn has_exact_callers(&self) -> bool {
        self.trace.catalog.fact(facts::PAGE_SIZE).is_some()
    }

    fn source_line(&self, location: &Location) -> Option<String> {
        let mut lines = self.lines.lock().ok()?;
        lines.entry(location.clone()).or_insert_with(|| self.symbols.source_line(location)).clone()
    }

    /// The step is named after the MPI call, if the library registered the memory for one.
    pub(super) fn registration_step(&self, record: &Record) -> Step {
        let mut step = self.step(Role::Registration, "registered", record);
        if let Event::Registration(registration) = record.event
            && registration.mpi_call != 0
        {
            step.api = self.trace.catalog.call(registration.mpi_call).to_owned();
            let size = words::bytes(step.length);
            step.label = format!(
                "inside {}, the library registered {size} at {:#x}",
                step.api, step.address.0
            );
        }
        step
    }

    /// Some allocators tell only a block's rounded size, so the label has that of its `allocation`.
    fn release_step(
        &self,
        role: Role,
        verb: &str,
        record: &Record,
        allocation: Option<&Record>,
    ) -> Step {
        let step = self.step(role, verb, record);
        match allocation.filter(|it| it.span.start == record.span.start && step.call == "free") {
            Some(it) => Step { label: format!("{} {verb} {}", step.api, block(it.span)), ..step },
            None => step,
        }
    }

    fn holder_step(&self, holder: &Holder) -> Step {
        match holder.registration() {
            Some(_) => self.registration_step(holder.record),
            None => self.step(Role::FirstUse, "transferred", holder.record),
        }
    }

    /// The steps of a conflict: allocation, transfer, and the conflicting call as `role`.
    pub(super) fn conflict_story(&self, conflict: &Conflict, role: Role, verb: &str) -> Finding {
        let (record, transfer) = conflict.in_flight;
        let intrusion = match conflict.intruder {
            Some((other, transfer)) => {
                self.step(role, doing(transfer), &Record { site: conflict.record.site, ..*other })
            }
            None => self.release_step(role, verb, conflict.record, conflict.allocation),
        };
        let allocation =
            conflict.allocation.map(|block| self.step(Role::Allocation, "allocated", block));
        Finding {
            count: conflict.record.occurrences(),
            addresses: vec![Address(record.span.start)],
            events: allocation
                .into_iter()
                .chain([self.step(Role::Transfer, doing(transfer), record), intrusion])
                .collect(),
            ..Finding::default()
        }
    }

    /// The steps of an invalid access: the allocation, any free, and the use.
    pub(super) fn invalid_access_story(&self, invalid: &InvalidAccess) -> Finding {
        let steps = [
            invalid
                .has_known_origin()
                .then(|| self.step(Role::Allocation, "allocated", invalid.block)),
            invalid.free.map(|free| self.step(Role::Release, "freed", free)),
            Some(match invalid.is_kernels {
                true => self.argument_step(invalid.record),
                false => self.step(Role::Use, intent(invalid.access), invalid.record),
            }),
        ];
        Finding {
            count: invalid.record.occurrences()
                + invalid.transfer.map_or(0, |it| it.get(REPEATS).saturating_sub(1)),
            addresses: vec![Address(invalid.record.span.start)],
            events: steps.into_iter().flatten().collect(),
            ..Finding::default()
        }
    }

    fn argument_step(&self, launch: &Record) -> Step {
        let step = self.step_at(Role::Use, launch.site, launch.span);
        Step {
            label: format!("{} gave a kernel the address {:#x}", step.api, step.address.0),
            ..step
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.trace.catalog.fact(facts::GUARDED).is_some()
    }

    pub(super) fn thanks_to_guard(finding: Finding) -> Finding {
        let missing_link = Some(
            "--guard prevented harm in this run, but a run without it may get wrong data".into(),
        );
        Finding { level: Level::Latent, missing_link, ..finding }
    }

    /// Says why a use got to a stale `holder` although the guard was on, if it was.
    pub(super) fn despite_guard(&self, finding: Finding, holder: &Holder) -> Finding {
        if !self.is_guarded() {
            return finding;
        }
        let why =
            match self.history.repair_of(holder.record).map(|it| it.outcome(&self.trace.catalog)) {
                Some(Err(why)) => why,
                Some(Ok(_)) => "the registration's owner went on using it".into(),
                None => "the transfer began before the guard could act".into(),
            };
        not_repaired(finding, &why)
    }

    /// The steps of a stale use: allocation, holder, release, reallocation and use, where known.
    pub(super) fn stale_story(
        &self,
        holder: &Holder,
        release: &Record,
        usage: Option<&Use>,
    ) -> Finding {
        let is_new = |block: &&Record| holder.allocation.is_none_or(|old| old.seq != block.seq);
        let steps = [
            holder.allocation.map(|block| self.step(Role::Allocation, "allocated", block)),
            Some(self.holder_step(holder)),
            Some(self.release_step(Role::Release, "released", release, holder.allocation)),
            usage.and_then(|usage| usage.allocation).filter(is_new).map(|block| {
                let step = self.step(Role::Reallocation, "allocated", block);
                Step { label: format!("{}: the same address again", step.label), ..step }
            }),
            usage.map(|usage| match usage.is_kernels() {
                true => self.argument_step(usage.record),
                false => self.step(Role::Use, verb_of(usage), usage.record),
            }),
        ];
        Finding {
            count: usage.map_or(1, Use::count),
            addresses: vec![Address(usage.map_or(holder.record, |usage| usage.record).span.start)],
            events: steps.into_iter().flatten().collect(),
            ..Finding::default()
        }
    }
}

/// "the 512-byte block at ADDRESS".
fn block(span: Span) -> String {
    let size = words::bytes(span.len()).replace(" bytes", " byte").replace(" byte", "-byte");
    format!("the {size} block at {:#x}", span.start)
}

pub(super) fn not_repaired(finding: Finding, why: &str) -> Finding {
    Finding {
        message: format!("{}. --guard could NOT repair this: {why}", finding.message),
        ..finding
    }
}

pub(super) fn name_of_lent(what: Lent) -> &'static str {
    match what {
        Lent::Counts => "array of counts",
        Lent::Displacements => "array of displacements",
        Lent::Datatypes => "array of datatypes",
        _ => "buffer",
    }
}

pub(super) fn doing(transfer: Transfer) -> &'static str {
    match (transfer.hold, transfer.access.writes()) {
        (Hold::Kernel, _) => "queued a kernel that can reach",
        (Hold::Queue, true) => "was queued to write",
        (Hold::Queue, false) => "was queued to read",
        (_, true) if is_message(transfer) => "started receiving",
        (_, false) if is_message(transfer) => "started sending",
        (_, true) => "started writing",
        (_, false) => "started reading",
    }
}

/// Whether the buffer is only sent or only received.
fn is_message(transfer: Transfer) -> bool {
    transfer.channel == Channel::Network
        && transfer.hold != Hold::Exposure
        && transfer.access != Access::ReadWrite
}

pub(super) fn intent(access: Access) -> &'static str {
    if access.writes() {
        "was given a destination buffer of"
    } else {
        "was given a source buffer of"
    }
}

fn verb_of(usage: &Use) -> &'static str {
    match usage.record.event {
        _ if usage.is_window_loss() => "still let other processes access",
        Event::Transfer(transfer) if is_message(transfer) => match transfer.access.writes() {
            true => "was asked to receive",
            false => "was asked to send",
        },
        Event::Transfer(transfer) => intent(transfer.access),
        Event::Refusal(_) => "was refused for",
        _ => "asked the network adapter to transfer",
    }
}
