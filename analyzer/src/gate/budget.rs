//! A limit on the host memory that one process pins.

use std::path::Path;

use anyhow::Result;

use super::cause;
use super::toml_entries::Entry;
use crate::report::words::bytes;
use crate::report::{Finding, Level, Location, Process, Report, Role, Step};

pub struct Budget {
    limit: u64,
    /// The line that sets it.
    step: Step,
}

impl Budget {
    pub fn read(entry: &Entry, file: &Path, line: &str) -> Result<Self> {
        let limit = entry.number().or_else(|| size(entry.text().ok()?)).ok_or_else(|| {
            entry.error(format!(
                "`{}` takes a size, such as \"2 GiB\", \"1.5 GB\" or 4096",
                entry.key
            ))
        })?;
        let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
        let file = Some(file.to_string_lossy().into_owned());
        let step = Step {
            role: Role::Budget,
            label: format!("the budget is {} for each process", bytes(limit)),
            site: Some(Location { file, line: Some(entry.line), ..Location::default() }),
            source: Some(line.to_owned()),
            ..Step::default()
        };
        Ok(Self { limit, step })
    }

    /// A finding for each job that went over.
    pub fn overruns(&self, report: &Report) -> Vec<Finding> {
        report
            .processes
            .chunk_by(|a, b| a.job == b.job)
            .filter_map(|job| self.overrun(job))
            .collect()
    }

    pub fn headroom(&self, processes: &[Process]) -> Option<String> {
        let peak = processes.iter().map(|it| it.peak_pinned_bytes).max()?;
        (peak <= self.limit).then(|| {
            format!(
                "a process pinned at most {}, of a budget of {}",
                bytes(peak),
                bytes(self.limit)
            )
        })
    }

    fn overrun(&self, job: &[Process]) -> Option<Finding> {
        let over: Vec<_> = job.iter().filter(|it| it.peak_pinned_bytes > self.limit).collect();
        let worst = over.iter().rev().max_by_key(|it| it.peak_pinned_bytes)?;
        let (peak, limit) = (worst.peak_pinned_bytes, self.limit);
        let mut ranks: Vec<u32> = over.iter().map(|it| it.rank).collect();
        ranks.dedup();
        Some(Finding {
            rule: "pinned-growth".into(),
            level: Level::Confirmed,
            job: worst.job.clone(),
            ranks,
            count: over.len() as u64,
            message: format!(
                "{} were pinned at once, over the budget of {}",
                bytes(peak),
                bytes(limit)
            ),
            evidence: format!(
                "rank {} had {peak} bytes pinned at its peak, which is {} too much",
                worst.rank,
                bytes(peak - limit)
            ),
            cause: "pinned memory cannot be swapped, so it is taken from all else on the host"
                .into(),
            fault: "the program's, unless the budget is too tight".into(),
            fixes: vec![
                "run `pinwatch memory` on the trace to see which lines pinned it, and release or \
                 shrink those buffers; or raise the budget"
                    .into(),
            ],
            events: vec![self.step.clone()],
            fingerprint: format!("{}:1", cause::digest("budget", &[])),
            ..Finding::default()
        })
    }
}

/// A lone letter is binary, as it is to Slurm and `ulimit`.
fn size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (base, power): (u64, _) = match unit.as_bytes() {
        b"" | b"b" | b"byte" | b"bytes" => (1, 0),
        [prefix, rest @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix)? as u32 + 1;
            match rest {
                b"" | b"i" | b"ib" => (1024, power),
                b"b" => (1000, power),
                _ => return None,
            }
        }
    };
    let bytes = number.trim().parse::<f64>().ok()? * base.pow(power) as f64;
    (0.0..u64::MAX as f64).contains(&bytes).then_some(bytes.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["2 GiB", "2gib", "2G", "2 Gi", "2048 MIB", "2147483648", "2147483648 bytes"] {
            assert_eq!(size(text), Some(2 << 30), "{text}");
        }
        assert_eq!(size("1.5 GB"), Some(1_500_000_000));
        assert_eq!(size("0.5\u{a0}KiB"), Some(512));
        for text in ["GiB", "1,5 GiB", "-1 GiB", "2 GiBs", "2 é", "inf", "nan", "99999999 TiB"] {
            assert_eq!(size(text), None, "{text}");
        }
    }
}
