//! Asks a driver in a child process, since a broken one may crash or hang.
//!
//! The child reads the facts so far, adds to them and sends them back after each step, so a
//! failure loses only the step that it hit.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Driver;
use crate::doctor::machine::{Machine, Options};

/// Starts each of the child's lines: drivers print to standard output too.
const MARK: &str = "pinwatch-driver ";

#[derive(Serialize, Deserialize)]
enum Message {
    Step { facts: Box<Machine>, next: String },
    End { facts: Box<Machine>, failure: Option<String> },
}

/// Adds what the driver says to `machine`. An error tells why that is not everything.
pub fn ask(driver: Driver, machine: &mut Machine, options: &Options) -> Result<(), String> {
    let (mut child, messages) = start(driver, machine, options)
        .map_err(|error| format!("no process could be started to ask the driver: {error}"))?;
    let seconds = options.driver_timeout;
    let mut step = String::from("starting");
    let silence = loop {
        match messages.recv_timeout(Duration::from_secs(seconds.into())) {
            Ok(Message::Step { facts, next }) => (*machine, step) = (*facts, next),
            Ok(Message::End { facts, failure }) => {
                *machine = *facts;
                end(&mut child);
                return failure.map_or(Ok(()), Err);
            }
            Err(silence) => break silence,
        }
    };
    Err(match (silence, end(&mut child)) {
        (RecvTimeoutError::Timeout, _) => format!("the driver hung for {seconds} s while {step}"),
        (_, Some(status)) => format!("the driver crashed while {step} ({status})"),
        (_, None) => format!("the driver crashed while {step}"),
    })
}

fn start(driver: Driver, known: &Machine, options: &Options) -> Result<(Child, Receiver<Message>)> {
    let known = serde_json::to_vec(known)?;
    let mut child = Command::new(env::current_exe()?)
        .args(["doctor", "--ask-driver", &word(driver), "--measure", &word(options.measure)])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        // A child that died before it read this shows as the end of its output.
        let _ = input.write_all(&known);
        drop(input);
        let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
        lines
            .filter_map(|line| serde_json::from_slice(line.strip_prefix(MARK.as_bytes())?).ok())
            .try_for_each(|message| sender.send(message))
    })?;
    Ok((child, messages))
}

fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

/// A process that is stuck inside the kernel's driver outlives SIGKILL, so the wait is bounded.
fn end(child: &mut Child) -> Option<ExitStatus> {
    let _ = child.kill();
    (0..1000).find_map(|_| {
        thread::sleep(Duration::from_millis(3));
        child.try_wait().ok().flatten()
    })
}

/// The child process's main function.
pub fn serve(add_facts: impl FnOnce(&mut Machine) -> Result<()>) -> ! {
    let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls set an attribute of this process, from valid arguments. They keep a hung
    // child from outliving its parent, and a crashed one from leaving a core file.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        libc::setrlimit(libc::RLIMIT_CORE, &no_core);
    }
    let mut facts = Box::default();
    let outcome = without_panic(|| {
        facts = serde_json::from_reader(io::stdin().lock())?;
        add_facts(&mut facts)
    });
    send(&Message::End { facts, failure: outcome.err().map(|error| format!("{error:#}")) });
    // SAFETY: nothing is left to flush. `exit` would run the driver's handlers, which may hang.
    unsafe { libc::_exit(0) }
}

/// Saves the facts so far, and names what comes next in words that follow "while".
pub fn step(machine: &Machine, next: impl Into<String>) {
    send(&Message::Step { facts: Box::new(machine.clone()), next: next.into() });
}

fn send(message: &Message) {
    let line = serde_json::to_string(message).expect("the facts are plain data");
    let mut out = BufWriter::new(io::stdout().lock());
    // Only a parent that has gone makes this fail.
    let _ = write!(out, "\n{MARK}{line}\n").and_then(|()| out.flush());
}

/// cudarc and ash panic when a driver lacks a function.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        match text.strip_prefix("Missing symbol ").and_then(|rest| rest.split(':').next()) {
            Some(function) => Err(anyhow!("the driver lacks {function}")),
            None => Err(anyhow!("{text}")),
        }
    })
}
