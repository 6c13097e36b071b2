//! Whether a CUDA-aware stack notices that a device buffer was freed and its address came back.

use std::ffi::OsString;

use anyhow::Result;

use super::facts::{DeviceReuse, Job, Outcome};
use super::launching::{self, Stage};
use super::protocol::{Answer, Plan, Step};
use crate::doctor::diagnosis::diagnosis;
use crate::doctor::{Diagnosis, Severity};
use crate::libraries::cures;

impl DeviceReuse {
    /// In jobs of its own, since CUDA must start before MPI does.
    pub(super) fn measure(launcher: &[OsString], plan: &Plan, job: &Job) -> Result<Self> {
        let run = |setting: Option<&str>| {
            let settings = setting.into_iter().map(String::from).collect();
            let steps = vec![Step::DeviceReuse];
            run_once(launcher, &Plan { starts_cuda: true, steps, settings, ..plan.clone() })
        };
        let (outcome, reason) = run(None)?;
        let setting = cures::ipc_cache_off(&job.mpi).filter(|_| outcome.is_harm());
        let cure = setting.map(|it| anyhow::Ok((it.to_owned(), run(Some(it))?.0))).transpose()?;
        Ok(Self { outcome, reason, cure })
    }

    pub(super) fn describe(&self) -> String {
        let result = match self.outcome {
            Outcome::Ok => "ok",
            Outcome::Corrupt => "CORRUPT",
            Outcome::Crashed => "CRASHES",
            Outcome::Hung => "HANGS",
            Outcome::Untested => {
                return format!("not tested: {}", self.reason.as_deref().unwrap_or_default());
            }
        };
        format!("{result} when it is sent after cudaFree and cudaMalloc")
    }

    pub(super) fn diagnose(&self) -> Option<Diagnosis> {
        let harm = match self.outcome {
            Outcome::Ok => return None,
            Outcome::Untested => {
                let message = format!("a device buffer was {}", self.describe());
                return Some(diagnosis("device-untested", Severity::Unknown, &message, &[]));
            }
            Outcome::Corrupt => "delivers the old bytes, with no error",
            Outcome::Crashed => "crashes",
            Outcome::Hung => "hangs",
        };
        let message =
            format!("a send from a device buffer that was freed and allocated again {harm}");
        let setting = self.cure.as_ref().map(|(setting, outcome)| match outcome {
            Outcome::Ok => {
                format!(
                    "set {setting} for the job: doctor tried that, and the data was then correct"
                )
            }
            _ => format!("{setting} should cure it, but doctor tried that, and it did not"),
        });
        let keep = "allocate the device buffers that MPI sends once, and keep them";
        let fixes: Vec<&str> = setting.as_deref().into_iter().chain([keep]).collect();
        Some(diagnosis("stale-ipc-handle", Severity::Problem, &message, &fixes))
    }
}

fn run_once(launcher: &[OsString], plan: &Plan) -> Result<(Outcome, Option<String>)> {
    let mut launch = launching::launch(launcher, plan)?;
    Ok(match (launch.answers.pop(), launch.failure, launch.stage) {
        (Some(Answer::Transferred { outcome, .. }), ..) => (outcome, None),
        (Some(Answer::Impossible(reason)), ..) | (_, Some(reason), _) => {
            (Outcome::Untested, Some(reason))
        }
        (.., Stage::Released) if launch.timed_out => (Outcome::Hung, None),
        (.., Stage::Released) => (Outcome::Crashed, None),
        _ => (Outcome::Untested, Some("the job ended before its first message had arrived".into())),
    })
}
