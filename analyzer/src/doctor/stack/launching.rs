//! Runs one job of the probe, under time limits, and leaves nothing of it behind.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::unix::process::CommandExt;

use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use anyhow::{Context, Result};

use super::facts::Job;
use super::protocol::{Answer, Loaded, Message, Plan};

/// How long a launcher gets to end by itself, and then to obey a signal.
const GRACE: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: u64 = 64 << 10;
const KEPT_LINES: usize = 40;

#[derive(Default)]
pub struct Launch {
    /// An item for each process that loaded its MPI library.
    pub loaded: Vec<Loaded>,
    pub failure: Option<String>,
    pub job: Option<Job>,
    /// The answers to the plan's first steps, in order.
    pub answers: Vec<Answer>,
    /// How far the step after those came.
    pub stage: Stage,
    pub timed_out: bool,
    pub status: Option<ExitStatus>,
    /// The first lines of all else that was printed.
    pub output: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    NotBegun,
    Begun,
    Released,
}

enum Event {
    Line(String),
    OutputEnded,
    LauncherEnded,
}

struct Watch {
    events: Receiver<Event>,
    launch: Launch,
    deadline: Instant,
    start_limit: Duration,
    is_finished: bool,
    has_output_ended: bool,
    has_launcher_ended: bool,
}

pub fn launch(launcher: &[OsString], plan: &Plan) -> Result<Launch> {
    let (reader, writer) = io::pipe()?;
    let mut child = spawn(launcher, plan, writer)
        .with_context(|| format!("cannot start {}", launcher[0].display()))?;
    let (sender, events) = mpsc::channel();
    let (other_sender, pid) = (sender.clone(), child.id());
    thread::spawn(move || read_lines(reader, &sender));
    thread::spawn(move || {
        await_end(pid);
        other_sender.send(Event::LauncherEnded)
    });

    let start_limit = Duration::from_secs(plan.start_seconds.into());
    let mut watch = Watch {
        events,
        launch: Launch::default(),
        deadline: Instant::now() + start_limit,
        start_limit,
        is_finished: false,
        has_output_ended: false,
        has_launcher_ended: false,
    };
    watch.follow();
    watch.launch.timed_out = !watch.has_launcher_ended && !watch.is_finished;
    // Launchers put ranks in groups of their own, and end them only if asked politely first.
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        if !watch.is_over() {
            // SAFETY: takes no pointers. The group is still ours, since its leader is not reaped.
            unsafe { libc::killpg(pid as libc::pid_t, signal) };
            watch.drain();
        }
    }
    watch.launch.status = child.try_wait()?;
    Ok(watch.launch)
}

fn spawn(launcher: &[OsString], plan: &Plan, output: io::PipeWriter) -> Result<Child> {
    let mut command = Command::new(&launcher[0]);
    command.args(&launcher[1..]).arg(env::current_exe()?);
    command.args(["doctor", "--as-rank", &plan.encode()?]).process_group(0);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    // SAFETY: one system call is safe after a fork. It ends the job however this process ends.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
            Ok(())
        })
    };
    Ok(command.spawn()?)
}

fn read_lines(output: PipeReader, events: &Sender<Event>) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
        let _ = events.send(Event::Line(String::from_utf8_lossy(&line).trim_end().to_owned()));
        line.clear();
    }
    let _ = events.send(Event::OutputEnded);
}

/// Waits for the process to end, without reaping it.
fn await_end(pid: u32) {
    // SAFETY: `siginfo_t` is plain data, which the call fills.
    let wait = || unsafe {
        libc::waitid(libc::P_PID, pid, &mut mem::zeroed(), libc::WEXITED | libc::WNOWAIT)
    };
    while wait() != 0 && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted {}
}

impl Watch {
    fn is_over(&self) -> bool {
        self.has_launcher_ended && self.has_output_ended
    }

    /// `None` once the job is over, or late.
    fn next_line(&mut self) -> Option<String> {
        while !self.is_over() {
            let left = self.deadline.checked_duration_since(Instant::now())?;
            match self.events.recv_timeout(left).ok()? {
                Event::Line(line) => return Some(line),
                Event::OutputEnded => self.has_output_ended = true,
                Event::LauncherEnded => {
                    self.has_launcher_ended = true;
                    self.deadline = Instant::now() + GRACE;
                }
            }
        }
        None
    }

    fn follow(&mut self) {
        while let Some(line) = self.next_line() {
            tracing::debug!("{line}");
            match Message::in_line(&line) {
                Some(message) => self.deadline = Instant::now() + self.note(message),
                None if self.launch.output.len() < KEPT_LINES => self.launch.output.push(line),
                None => {}
            }
        }
    }

    /// Results that a job prints while it is being killed are ignored.
    fn drain(&mut self) {
        self.deadline = Instant::now() + GRACE;
        while self.next_line().is_some() {}
    }

    /// Returns how long the job may now be silent.
    fn note(&mut self, message: Message) -> Duration {
        let launch = &mut self.launch;
        match message {
            Message::Loaded(rank) => launch.loaded.push(rank),
            Message::Ready(job) => launch.job = Some(job),
            Message::Began { seconds } => {
                launch.stage = Stage::Begun;
                return Duration::from_secs(seconds.into());
            }
            Message::Releasing { seconds } => {
                launch.stage = Stage::Released;
                return Duration::from_secs(seconds.into());
            }
            Message::Answered(answer) => {
                launch.stage = Stage::NotBegun;
                launch.answers.push(answer);
            }
            Message::Failed(reason) => _ = launch.failure.get_or_insert(reason),
            Message::Finished => self.is_finished = true,
        }
        let is_ending = self.is_finished || self.has_launcher_ended || launch.failure.is_some();
        if is_ending { GRACE } else { self.start_limit }
    }
}
