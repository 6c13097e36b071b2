//! A network registration that failed because the rank may lock too little memory.

use std::collections::BTreeMap;

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{Denial, Event, Record, Span, facts};

use super::{Check, Context, Rule};
use crate::report::words::bytes;
use crate::report::{Address, Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "memlock-limit",
    summary: "A network registration failed because the rank's locked-memory limit is too low.",
    // One limit causes every failure, whichever line met it.
    cause: &[],
    shown_at: Role::Registration,
    check: Check::Process(check),
    explanation: "\
Registered memory counts against RLIMIT_MEMLOCK, which is 64 KiB or 8 MiB unless a site raises it.
A rank inherits the limit from the daemon that starts it, so `ulimit -l` in your shell may say
`unlimited` while the rank's does not. pinwatch reads the limit inside the rank, when a
registration fails.

## Example

    $ ulimit -l 8192
    $ mpirun -n 2 ./app   # a 64 MiB message: \"Cannot allocate memory\", a hang or a slow fallback

## Cure

Raise the limit where the ranks start: `memlock unlimited` in /etc/security/limits.conf,
LimitMEMLOCK=infinity for slurmd or sshd, or `--ulimit memlock=-1` for a container.

## Levels

- confirmed: a registration failed, and would have taken the rank past its limit. The job then
  fails, hangs, or copies its messages, which is slower.
- latent: the same, but the library unlocked other memory, registered the buffer after all, and
  finished.

## Blind spots

An adapter's queues count against the limit too, and a failure to create one is not seen. CUDA's
pinned memory does not count.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let is_finalized = context.trace.catalog.fact(facts::FINALIZED).is_some();
    let judge = |(record, denial, was_retried): (&Record, Denial, bool)| {
        let has_recovered = is_finalized && was_retried;
        let step = context.step(Role::Registration, "could not register", record);
        Finding {
            level: if has_recovered { Level::Latent } else { Level::Confirmed },
            count: record.get(REPEATS),
            message: format!(
                "a network registration failed at the locked-memory limit of {}",
                bytes(denial.limit)
            ),
            evidence: format!(
                "the rank had {} locked when its request for {} failed: {}",
                if denial.pinned == 0 { "nothing".into() } else { bytes(denial.pinned) },
                bytes(record.span.len()),
                std::io::Error::from_raw_os_error(denial.error)
            ),
            missing_link: has_recovered.then(|| {
                "no transfer failed. The library unlocked other memory and tried again, so this \
                 run was only slower"
                    .into()
            }),
            cause: "the rank inherited RLIMIT_MEMLOCK from the process that started it".into(),
            fault: "the problem is in the system's configuration: RDMA needs a limit as large as \
                    the memory that a rank may use"
                .into(),
            fixes: vec![
                "raise the limit where the ranks start: `ulimit -l unlimited`, `memlock \
                 unlimited` in /etc/security/limits.conf, LimitMEMLOCK=infinity for slurmd or \
                 sshd, or `--ulimit memlock=-1` for a container"
                    .into(),
            ],
            addresses: vec![Address(record.span.start)],
            events: vec![step],
            ..Finding::default()
        }
    };
    denials(&context.trace.records).into_iter().map(judge).collect()
}

/// Each failed registration, with whether any later registration contains its buffer.
fn denials(records: &[Record]) -> Vec<(&Record, Denial, bool)> {
    let first = records.iter().position(|it| matches!(it.event, Event::Denial(_)));
    let (mut denials, mut later) = (Vec::new(), OutermostSpans::default());
    for record in records[first.unwrap_or(records.len())..].iter().rev() {
        match record.event {
            Event::Registration(_) => later.insert(record.span),
            Event::Denial(denial) => {
                denials.push((record, denial, later.any_contains(record.span)))
            }
            _ => {}
        }
    }
    denials.reverse();
    denials
}

/// Spans of which none contains another, so the later a span starts, the later it ends.
#[derive(Default)]
struct OutermostSpans {
    ends_by_start: BTreeMap<u64, u64>,
}

impl OutermostSpans {
    fn any_contains(&self, span: Span) -> bool {
        self.ends_by_start.range(..=span.start).next_back().is_some_and(|(_, &end)| span.end <= end)
    }

    fn insert(&mut self, span: Span) {
        if self.any_contains(span) {
            return;
        }
        while let Some((&start, &end)) = self.ends_by_start.range(span.start..).next()
            && end <= span.end
        {
            self.ends_by_start.remove(&start);
        }
        self.ends_by_start.insert(span.start, span.end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_outermost_spans_contain_what_any_span_does(pairs in prop::collection::vec((0..20u64, 0..8u64), 0..20)) {
            let spans: Vec<_> = pairs.iter().map(|&(start, length)| Span::new(start, length)).collect();
            let mut outermost = OutermostSpans::default();
            for (count, &span) in spans.iter().enumerate() {
                let expected = spans[..count].iter().any(|it| it.contains(span));
                prop_assert_eq!(outermost.any_contains(span), expected);
                outermost.insert(span);
            }
        }
    }
}
