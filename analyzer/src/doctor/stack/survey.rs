//! The jobs that make up a test of a stack.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{self, Path};

use anyhow::{Result, anyhow, bail, ensure};

use super::Options;
use super::facts::{DeviceReuse, Job, Network, Outcome, Stack, Trial};
use super::launching::{self, Launch};
use super::protocol::{Answer, Plan, Step};
use super::routes::{CONTROL, ROUTES};
use super::trial::{self, both_ways};
use super::verdicts::Rdma;
use crate::launch;
use crate::libraries::cures;
use crate::report::words::{self, printable};

const WITHOUT_GUARD: &str = "PINWATCH_GUARD was ignored, so these are the stack's own results";

impl Stack {
    /// `None` if no launcher was given.
    pub fn collect(options: &Options) -> Result<Option<Self>> {
        let launcher = &options.launcher;
        let Some(program) = launcher_among(launcher) else { return Ok(None) };
        let mut plan = Plan {
            library: options.mpi_library.as_deref().map(path::absolute).transpose()?,
            steps: measuring(ROUTES.iter().map(|route| route.name)),
            transfer_seconds: options.transfer_timeout,
            start_seconds: options.start_timeout,
            ..Plan::default()
        };
        progress("testing each way of releasing a buffer");
        let first = start(launcher, &mut plan)?;
        let job = job_of(&first, options)?;
        plan.library = Some(job.library.clone().into());
        let mut stack = Self {
            measured_at: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            launcher: Path::new(program).file_name().unwrap_or(program).display().to_string(),
            job,
            network: None,
            as_configured: trial::complete(launcher, plan.clone(), first),
            with_cache_off: None,
            with_cache_on: None,
            device_reuse: None,
            notes: Vec::from_iter(env::var_os("PINWATCH_GUARD").map(|_| WITHOUT_GUARD.into())),
        };
        if stack.as_configured.outcome(CONTROL) == Outcome::Ok {
            if stack.job.is_cuda_aware {
                progress("trying a device buffer");
                stack.device_reuse = Some(DeviceReuse::measure(launcher, &plan, &stack.job)?);
            }
            progress("watching how a buffer is transferred");
            match observe(options, &plan) {
                Ok(network) => stack.network = Some(network),
                Err(error) => stack.notes.push(format!("the ranks could not be traced: {error:#}")),
            }
            if stack.rdma() == Rdma::Used {
                stack.flip_cache(options, plan);
            }
        }
        Ok(Some(stack))
    }

    fn flip_cache(&mut self, options: &Options, plan: Plan) {
        let on = self.caches().iter().filter(|cache| cache.on);
        let settings: Vec<String> = on.flat_map(|cache| cache.off_settings.clone()).collect();
        if !settings.is_empty() {
            progress("trying again with the cache off");
            let harmed = self.as_configured.routes_where(Outcome::is_harm);
            let steps = measuring([CONTROL].into_iter().chain(harmed));
            let plan = Plan { settings, steps, ..plan };
            self.with_cache_off = Some(trial::run(&options.launcher, plan));
        } else if let Some(cache) = self.caches().first() {
            progress("trying again with the cache on");
            let settings = cures::turn_on(&cache.known());
            self.with_cache_on = bandwidth_if_on(options, Plan { settings, ..plan });
            if self.with_cache_on.is_none() {
                self.notes.push(
                    "the cache could not be turned on to measure its effect on bandwidth".into(),
                );
            }
        }
    }
}

/// Open MPI's smcuda does not start without a GPU context, so a job that fails gets a second try.
fn start(launcher: &[OsString], plan: &mut Plan) -> Result<Launch> {
    let plain = launching::launch(launcher, plan)?;
    if plain.job.is_some() || plain.loaded.is_empty() || plain.timed_out {
        return Ok(plain);
    }
    plan.starts_cuda = true;
    let with_cuda = launching::launch(launcher, plan)?;
    Ok(if with_cuda.job.is_some() { with_cuda } else { plain })
}

/// A wrapper such as `env` or `timeout` may come first.
fn launcher_among(words: &[OsString]) -> Option<&OsString> {
    let is_program = |word: &&OsString| !word.as_encoded_bytes().contains(&b'=');
    words.iter().filter(is_program).find(|word| launch::is_launcher(word)).or(words.first())
}

fn measuring<'a>(routes: impl IntoIterator<Item = &'a str>) -> Vec<Step> {
    [vec![Step::Bandwidth], both_ways(routes)].concat()
}

fn bandwidth_if_on(options: &Options, plan: Plan) -> Option<Trial> {
    let is_on = observe(options, &plan).ok()?.caches.iter().any(|cache| cache.on);
    is_on.then(|| trial::run(&options.launcher, Plan { steps: measuring([]), ..plan }))
}

/// A job of its own, so that no result rests on a traced process.
fn observe(options: &Options, plan: &Plan) -> Result<Network> {
    let steps = [both_ways([CONTROL]), vec![Step::Observe]].concat();
    let mut launch = launching::launch(&options.launcher, &Plan { steps, ..plan.clone() })?;
    match (launch.answers.pop(), launch.failure) {
        (Some(Answer::Observed(network)), _) => Ok(network),
        (Some(Answer::Impossible(reason)), _) | (_, Some(reason)) => bail!(reason),
        _ if launch.timed_out => bail!("the job hung"),
        _ => bail!("the job ended early"),
    }
}

fn job_of(launch: &Launch, options: &Options) -> Result<Job> {
    let Some(job) = &launch.job else {
        launch.output.iter().for_each(|line| eprintln!("{}", printable(line)));
        return Err(why_not_started(launch, options));
    };
    ensure!(
        job.ranks > 1 || launch.loaded.len() <= 1,
        "each of the {} processes took itself for a job of one rank, so {} ({}) does not go with \
         this launcher. {OTHER_LIBRARY}",
        launch.loaded.len(),
        job.library,
        job.mpi,
    );
    Ok(job.clone())
}

const OTHER_LIBRARY: &str =
    "Name the right library with --mpi-library; srun may need --mpi=pmix or --mpi=pmi2";

fn why_not_started(launch: &Launch, options: &Options) -> anyhow::Error {
    let launcher = launcher_among(&options.launcher).cloned().unwrap_or_default();
    let launcher = launcher.display();
    let ending = match launch.status {
        Some(status) if !launch.timed_out => format!("{launcher} ended with {status}"),
        _ => format!("{launcher} was stopped after {} s (--start-timeout)", options.start_timeout),
    };
    match (&launch.failure, launch.loaded.first()) {
        (Some(failure), _) => anyhow!("{failure}"),
        (None, Some(rank)) => {
            let limit = launch.loaded.iter().filter_map(|rank| rank.memlock_bytes).min();
            let limit = limit.map_or(String::new(), |limit| {
                format!(
                    "A rank may lock only {} (ulimit -l), which may be too little. ",
                    words::bytes(limit)
                )
            });
            anyhow!(
                "MPI did not start in {}: {ending}. {limit}{OTHER_LIBRARY}",
                rank.library.display()
            )
        }
        (None, None) => anyhow!(
            "no rank was heard from: {ending}. Give the launcher without a program, leave the \
             ranks' output on its own, and have pinwatch at the same path on every host"
        ),
    }
}

fn progress(what: &str) {
    if io::stderr().is_terminal() {
        eprintln!("pinwatch: {what}");
    }
}
