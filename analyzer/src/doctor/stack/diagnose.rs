//! What a stack's facts mean for its users.

use super::facts::{DeviceReuse, Outcome, Stack};
use super::routes::{CONTROL, CUDA};
use super::verdicts::{Bandwidth, Rdma};
use crate::doctor::diagnosis::diagnosis;
use crate::doctor::{Diagnosis, Severity};
use crate::libraries::cures;
use crate::report::words;

const TWO_HOSTS: &str = "put the ranks on two hosts that have RDMA adapters: `mpirun -n 2 \
    --map-by node` (Open MPI), `mpirun -n 2 -ppn 1` (MPICH) or `srun -N 2 -n 2`";
const MORE_OUTPUT: &str = "PINWATCH_LOG=debug shows what the launcher and the ranks print";

impl Stack {
    pub fn diagnose(&self) -> Vec<Diagnosis> {
        let diagnoses = match self.failed_control() {
            Some(failure) => vec![Some(failure)],
            None => vec![self.corruption(), self.breakdown(), self.no_rdma(), self.untested()],
        };
        let device = self.device_reuse.as_ref().and_then(DeviceReuse::diagnose);
        diagnoses.into_iter().chain([device, self.memlock()]).flatten().collect()
    }

    /// Why the test of this stack proved nothing.
    pub(super) fn why_unproved(&self) -> String {
        let diagnosis = self.failed_control().or_else(|| self.no_rdma());
        diagnosis.map_or("no way of releasing a buffer could be tested".into(), |it| it.message)
    }

    fn failed_control(&self) -> Option<Diagnosis> {
        let how = match self.as_configured.outcome(CONTROL) {
            _ if self.job.ranks < 2 => {
                let message = "the job had one rank, so nothing was transferred";
                return Some(diagnosis("one-rank", Severity::Unknown, message, &[TWO_HOSTS]));
            }
            Outcome::Ok => return None,
            Outcome::Corrupt => {
                let message = "the stack delivers wrong data even when nothing is released";
                return Some(diagnosis("corrupt-transfers", Severity::Problem, message, &[]));
            }
            Outcome::Hung => "hung",
            Outcome::Crashed => "crashed",
            Outcome::Untested => "did not finish",
        };
        let message =
            format!("plain transfers {how}, so no way of releasing a buffer could be tested");
        Some(diagnosis("no-transfers", Severity::Unknown, &message, &[MORE_OUTPUT]))
    }

    fn corruption(&self) -> Option<Diagnosis> {
        let routes = self.as_configured.routes_where(|it| it == Outcome::Corrupt);
        let cuda = match self.as_configured.outcome(CUDA) {
            Outcome::Corrupt => {
                ". Any program that frees and reallocates pinned buffers is at risk"
            }
            _ => "",
        };
        let message = format!(
            "MPI silently transfers the old pages if a buffer's address is reused after a release \
             by {}{cuda}",
            (!routes.is_empty()).then(|| routes.join(", "))?
        );
        let fixes = [
            &self.cure_advice(),
            "or keep the cache, and run the job under `pinwatch run --guard`, which tells the \
             cache about such releases; doctor did not try that",
            "to see whether a program releases memory that way: `pinwatch run -- COMMAND` here, or \
             `pinwatch run --as PROFILE -- COMMAND` anywhere, with the PROFILE that --save writes",
        ];
        Some(diagnosis("stale-registration", Severity::Problem, &message, &fixes))
    }

    fn breakdown(&self) -> Option<Diagnosis> {
        let by = |outcome, verb| {
            let routes = self.as_configured.routes_where(|it| it == outcome);
            (!routes.is_empty()).then(|| format!("{verb} after a release by {}", routes.join(", ")))
        };
        let ways = [by(Outcome::Hung, "hangs"), by(Outcome::Crashed, "crashes")];
        let slow = ways[0].as_ref().map(|_| "if it is only slow, raise --transfer-timeout");
        let how =
            ways.into_iter().flatten().reduce(|hangs, crashes| hangs + ", and " + &crashes)?;
        let advice = self.cure().map(|_| self.cure_advice());
        let fixes: Vec<&str> =
            advice.as_deref().into_iter().chain(slow).chain([MORE_OUTPUT]).collect();
        Some(diagnosis("release-breaks-job", Severity::Problem, &format!("the job {how}"), &fixes))
    }

    pub(super) fn cure_advice(&self) -> String {
        let Some(cure) = self.cure() else {
            return "turn the stack's registration cache off; doctor could not tell which library \
                    owns it"
                .into();
        };
        let settings = cure.settings.join(" ");
        let cost = match self.bandwidth() {
            Bandwidth { cache_on: Some(on), cache_off: Some(off) } if off >= on => {
                ", with no loss of bandwidth".into()
            }
            Bandwidth { cache_on: Some(on), cache_off: Some(off) } => {
                format!(", at {:.0}% of the bandwidth", 100.0 * off as f64 / on as f64)
            }
            _ => String::new(),
        };
        let result = match cure.works {
            Some(true) => format!(
                "doctor tried that, and the data was then correct after each of those \
                 releases{cost}"
            ),
            Some(false) => {
                return format!(
                    "{settings} should turn the cache off, but doctor tried that, and it did not \
                     cure every route"
                );
            }
            None => "doctor could not finish its test of that".into(),
        };
        let obstacles: Vec<&String> = self.caches().iter().flat_map(|it| &it.obstacles).collect();
        format!(
            "set {settings} for the job, which turns the cache off: {result}{}",
            cures::appended(&obstacles)
        )
    }

    fn no_rdma(&self) -> Option<Diagnosis> {
        let host = self.job.hosts.first().map_or("the host", String::as_str);
        let (code, what) = match self.rdma() {
            Rdma::Used => return None,
            Rdma::Unused if self.job.adapters.is_empty() => {
                ("no-rdma", format!("the ranks used no RDMA ({host} has no adapter)"))
            }
            Rdma::Unused if self.spans_hosts() => (
                "no-rdma",
                "the ranks used no RDMA, or registered memory without verbs, as Omni-Path does"
                    .into(),
            ),
            Rdma::Unused => ("no-rdma", format!("the ranks used no RDMA (both ran on {host})")),
            Rdma::Unknown if self.network.is_none() => {
                ("rdma-unknown", "it is not known whether the ranks used RDMA".into())
            }
            Rdma::Unknown => (
                "rdma-unknown",
                format!("both ranks ran on {host}, and may have used shared memory and no RDMA"),
            ),
        };
        let fix = match self.network {
            None => MORE_OUTPUT,
            Some(_) if self.spans_hosts() && !self.job.adapters.is_empty() => {
                "give the launcher the transport settings that your jobs use"
            }
            Some(_) => TWO_HOSTS,
        };
        let message = format!("{what}, so this test proves nothing about jobs that use RDMA");
        Some(diagnosis(code, Severity::Unknown, &message, &[fix]))
    }

    fn untested(&self) -> Option<Diagnosis> {
        let untested = self.as_configured.releases().filter(|it| it.worst() == Outcome::Untested);
        let listed = untested.map(|result| match &result.reason {
            Some(reason) => format!("{} ({reason})", result.route),
            None => result.route.clone(),
        });
        let listed = listed.reduce(|list, route| list + ", " + &route)?;
        let fixes: &[&str] = match self.as_configured.outcome(CUDA) {
            Outcome::Untested => &[
                "to test cudaFreeHost, give rank 0 a GPU. Until then, use the result for `fixed`, \
                 because driver 580 frees pinned memory that way",
            ],
            _ => &[],
        };
        Some(diagnosis(
            "routes-untested",
            Severity::Unknown,
            &format!("these ways of releasing a buffer were not tested: {listed}"),
            fixes,
        ))
    }

    fn memlock(&self) -> Option<Diagnosis> {
        let limit = self.job.memlock_bytes.filter(|_| !self.job.adapters.is_empty())?;
        let message = format!(
            "a rank may lock only {}. Past that, registrations fail, and MPI aborts or does \
             without RDMA",
            words::bytes(limit)
        );
        let fix = "make it unlimited where the ranks start: `memlock` in limits.conf, or \
                   LimitMEMLOCK=infinity for the batch system's daemon. Slurm also copies the \
                   limit of the submitting shell";
        Some(diagnosis("memlock-limit", Severity::Advice, &message, &[fix]))
    }
}
