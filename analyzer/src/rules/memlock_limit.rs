//! A network registration that failed because the rank may lock too little memory.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{Event, Record, facts};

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
- latent: the same, but the library made room, registered the buffer after all, and finished.

## Blind spots

An adapter's queues count against the limit too, and a failure to create one is not seen. CUDA's
pinned memory does not count.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let (records, is_finalized) =
        (&context.trace.records, context.trace.catalog.fact(facts::FINALIZED).is_some());
    let judge = |(index, record): (usize, &Record)| {
        let Event::Denial(denial) = record.event else { return None };
        let is_retry = |later: &Record| {
            matches!(later.event, Event::Registration(_)) && later.span.contains(record.span)
        };
        let has_recovered = is_finalized && records[index..].iter().take(4096).any(is_retry);
        let step = context.step(Role::Registration, "could not register", record);
        Some(Finding {
            level: if has_recovered { Level::Latent } else { Level::Confirmed },
            count: record.get(REPEATS),
            message: format!("a network registration failed at the locked-memory limit of {}", bytes(denial.limit)),
            evidence: format!(
                "the rank had {} locked when its request for {} failed: {}",
                if denial.pinned == 0 { "nothing".into() } else { bytes(denial.pinned) },
                bytes(record.span.len()),
                std::io::Error::from_raw_os_error(denial.error)
            ),
            missing_link: has_recovered.then(|| "any harm: the library made room and tried again, so this run was only slower".into()),
            cause: "the rank inherited RLIMIT_MEMLOCK from the process that started it".into(),
            fault: "the system's set-up: RDMA needs a limit as large as the memory that a rank may use".into(),
            fixes: vec![
                "raise it where the ranks start: `ulimit -l unlimited`, `memlock unlimited` in /etc/security/limits.conf, LimitMEMLOCK=infinity for slurmd or sshd, or `--ulimit memlock=-1` for a container".into(),
            ],
            addresses: vec![Address(record.span.start)],
            events: vec![step],
            ..Finding::default()
        })
    };
    records.iter().enumerate().filter_map(judge).collect()
}
