//! A report on memory for a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use pinwatch_trace::Measure;

use super::amounts::{Amount, Amounts};
use super::attribution::{ResidentGrowth, SiteUsage};
use super::totals::COLUMNS;
use super::{Node, Report};
use crate::report::words::{self, counted, printable};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A row that has less than the largest divided by this, in every measure, is left out.
const NEGLIGIBLE_SHARE: u64 = 200;

/// In each table, this comes between the program's own rows and the rest.
const OVERHEAD: &str = "  libraries' start-up, pinwatch, and memory with no known owner:";

type Pick = fn(Amount) -> u64;
const PEAK: Pick = |amount| amount.peak;
const AT_EXIT: Pick = |amount| amount.at_exit;

struct Page<'a> {
    out: &'a mut dyn Write,
    report: &'a Report,
    /// The most rows for each measure of a table.
    top: usize,
}

pub fn write(out: &mut dyn Write, report: &Report, top: usize) -> io::Result<()> {
    let mut page = Page { out, report, top };
    if !report.processes.is_empty() {
        page.sites("Peak memory held by each call", PEAK)?;
        page.growth()?;
        page.never_transferred()?;
        page.sites("Memory still held at exit", AT_EXIT)?;
        page.totals()?;
    }
    report.notes.iter().try_for_each(|note| page.line(&format!("note: {note}")))?;
    report.incomplete.iter().try_for_each(|gap| page.line(&format!("incomplete: {gap}")))
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".into() } else { words::bytes(bytes) }
}

/// The positions of the rows that are among the `top` in any measure.
fn largest(rows: &[&Amounts], pick: Pick, top: usize) -> Vec<usize> {
    let mut chosen = Vec::new();
    for measure in Measure::ALL {
        let bytes = |index: usize| pick(rows[index].of(measure));
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&index| Reverse(bytes(index)));
        let least = order.first().map_or(0, |&index| bytes(index) / NEGLIGIBLE_SHARE);
        chosen.extend(order.into_iter().take(top).filter(|&index| bytes(index) > least));
    }
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

impl Page<'_> {
    fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", printable(text).trim_end())
    }

    fn heading(&mut self, title: &str) -> io::Result<()> {
        self.line(title)?;
        self.line(&Measure::ALL.map(|it| format!("{:>12}", words::name_of(it))).concat())
    }

    fn row(&mut self, amounts: &Amounts, pick: Pick, label: &str) -> io::Result<()> {
        let cell = |measure| amounts.get(measure).map_or("?".into(), |&amount| size(pick(amount)));
        self.line(&format!(
            "{}  {label}",
            Measure::ALL.map(|it| format!("{:>12}", cell(it))).concat()
        ))
    }

    fn end_table(&mut self, left_out: usize) -> io::Result<()> {
        if left_out > 0 {
            self.line(&format!("  and {left_out} smaller; --format json lists them all"))?;
        }
        self.line("")
    }

    /// Says which ranks, unless there is only one.
    fn among(&self, ranks: &[u32]) -> String {
        if self.report.processes.len() > 1 {
            format!(" [{}]", words::ranks(ranks))
        } else {
            String::new()
        }
    }

    fn sites(&mut self, title: &str, pick: Pick) -> io::Result<()> {
        let Report { sites, unattributed, processes, .. } = self.report;
        let has_any = |amounts: &Amounts| Measure::ALL.iter().any(|&it| pick(amounts.of(it)) > 0);
        let (overhead, own): (Vec<_>, Vec<_>) = (sites.iter())
            .filter(|it| has_any(&it.amounts))
            .partition(|it| it.call_site.is_overhead());
        self.heading(&format!(
            "{title}{}",
            if processes.len() > 1 { ", summed over the ranks" } else { "" }
        ))?;
        let mut left_out = self.site_rows(&own, pick)?;
        if !overhead.is_empty() || has_any(unattributed) {
            self.line(OVERHEAD)?;
        }
        left_out += self.site_rows(&overhead, pick)?;
        if has_any(unattributed) {
            self.row(unattributed, pick, "not attributed: code, stacks, small heap blocks")?;
        }
        self.end_table(left_out)
    }

    /// Gives the number of rows that it left out.
    fn site_rows(&mut self, sites: &[&SiteUsage], pick: Pick) -> io::Result<usize> {
        let chosen =
            largest(&sites.iter().map(|it| &it.amounts).collect::<Vec<_>>(), pick, self.top);
        for SiteUsage { call_site, ranks, amounts, .. } in chosen.iter().map(|&index| sites[index])
        {
            self.row(amounts, pick, &format!("{call_site}{}", self.among(ranks)))?;
        }
        Ok(sites.len() - chosen.len())
    }

    fn growth(&mut self) -> io::Result<()> {
        if self.report.growth.is_empty() {
            return Ok(());
        }
        let (overhead, own): (Vec<_>, Vec<_>) =
            self.report.growth.iter().partition(|it| it.is_overhead());
        self.line("When memory became resident, and which call had reserved it")?;
        let mut left_out = self.growth_rows(&own)?;
        if !overhead.is_empty() {
            self.line(OVERHEAD)?;
        }
        left_out += self.growth_rows(&overhead)?;
        self.end_table(left_out)
    }

    /// Gives the number of rows that it left out.
    fn growth_rows(&mut self, growth: &[&ResidentGrowth]) -> io::Result<usize> {
        let least = growth.first().map_or(0, |it| it.bytes / NEGLIGIBLE_SHARE);
        let shown = growth.iter().take(self.top).filter(|it| it.bytes > least).count();
        for ResidentGrowth { bytes, times, ranks, during, reserved_by } in &growth[..shown] {
            let steps = if *times > ranks.len() as u64 {
                format!(", in {times} steps")
            } else {
                String::new()
            };
            self.line(&format!("{:>12}  {during}{steps}{}", size(*bytes), self.among(ranks)))?;
            let owner = reserved_by.as_ref().map_or("an unknown call".into(), ToString::to_string);
            self.line(&format!("{:>12}    reserved by {owner}", ""))?;
        }
        Ok(growth.len() - shown)
    }

    fn never_transferred(&mut self) -> io::Result<()> {
        let mut idle: Vec<&SiteUsage> =
            self.report.sites.iter().filter(|it| it.never_transferred > 0).collect();
        idle.sort_by_key(|it| Reverse(it.never_transferred));
        if idle.is_empty() {
            return Ok(());
        }
        self.line(
            "Pinned memory that no copy or message used (a kernel may have accessed it directly)",
        )?;
        for SiteUsage { call_site, ranks, never_transferred, .. } in idle.iter().take(self.top) {
            self.line(&format!(
                "{:>12}  {call_site}{}",
                size(*never_transferred),
                self.among(ranks)
            ))?;
        }
        self.end_table(idle.len().saturating_sub(self.top))
    }

    fn totals(&mut self) -> io::Result<()> {
        let Report { processes, nodes, seconds_per_step, .. } = self.report;
        let has_several_jobs = processes.iter().any(|it| it.job != processes[0].job);
        let chosen = largest(
            &processes.iter().map(|it| &it.totals.amounts).collect::<Vec<_>>(),
            PEAK,
            self.top,
        );
        self.heading("Peak memory of each rank")?;
        for process in chosen.iter().map(|&index| &processes[index]) {
            let job =
                if has_several_jobs { format!(" of job {}", process.job) } else { String::new() };
            let label =
                format!("rank {}{job}, pid {} on {}", process.rank, process.pid, process.host);
            self.row(&process.totals.amounts, PEAK, &label)?;
        }
        self.end_table(processes.len() - chosen.len())?;

        let chosen =
            largest(&nodes.iter().map(|it| &it.totals.amounts).collect::<Vec<_>>(), PEAK, self.top);
        self.line(&format!(
            "Memory of each node during the run ({:.3} s), and its peak",
            seconds_per_step * COLUMNS as f64
        ))?;
        chosen.iter().try_for_each(|&index| self.node(&nodes[index]))?;
        self.end_table(nodes.len() - chosen.len())
    }

    fn node(&mut self, node: &Node) -> io::Result<()> {
        self.line(&format!("  {}, {}", node.host, counted(node.processes as u64, "process")))?;
        for measure in Measure::ALL {
            let peak = node.totals.amounts.of(measure).peak;
            let Some(columns) = node.totals.over_time.get(measure).filter(|_| peak > 0) else {
                continue;
            };
            let bar =
                |&bytes: &u64| BARS[(u128::from(bytes) * 8).div_ceil(peak.into()).min(8) as usize];
            let bars: String = columns.iter().map(bar).collect();
            self.line(&format!("{:>12} |{bars}| {}", words::name_of(measure), size(peak)))?;
        }
        Ok(())
    }
}
