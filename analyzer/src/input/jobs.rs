//! Works out which processes form a job, and which ranks a job lacks.

use std::collections::{BTreeMap, BTreeSet};

use pinwatch_trace::{Trace, facts};
use serde::{Deserialize, Serialize};

/// What a trace says about its process's job and rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    /// What its launcher called the job. Jobs that follow each other can share one.
    launch: String,
    pub rank: u32,
    size: u32,
    /// Whether MPI itself gave the rank. Helpers that a rank starts only inherit it.
    is_mpi_rank: bool,
    pub host: String,
    pub pid: u32,
    pub forked_from: Option<u32>,
    pub started: u64,
}

pub struct Job {
    pub name: String,
    /// Positions among the members given, by rank.
    pub members: Vec<usize>,
    size: u32,
    mpi_ranks: BTreeSet<u32>,
}

impl Member {
    pub fn of(trace: &Trace) -> Self {
        let fact = |key| trace.catalog.fact(key);
        let number = |key| fact(key).and_then(|text| text.parse().ok());
        let forked_from = number(facts::FORKED_FROM);
        Self {
            launch: fact(facts::JOB).unwrap_or("unknown").to_owned(),
            rank: number(facts::RANK).or(number(facts::LAUNCHER_RANK)).unwrap_or(0),
            size: number(facts::WORLD_SIZE).or(number(facts::LAUNCHER_SIZE)).unwrap_or(1),
            is_mpi_rank: fact(facts::RANK).is_some(),
            host: fact(facts::HOST).unwrap_or("unknown").to_owned(),
            pid: trace.identity.pid,
            forked_from,
            started: trace.identity.started,
        }
    }
}

/// In the order in which the jobs started.
pub fn group(members: &[&Member]) -> Vec<Job> {
    let mut order: Vec<usize> = (0..members.len()).collect();
    // MPI ranks go first: only a repeated rank shows that a launcher's id covers two jobs.
    order.sort_by_key(|&index| (!members[index].is_mpi_rank, members[index].started));
    let mut jobs: Vec<Job> = Vec::new();
    let mut of_launch: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    let mut of_process: BTreeMap<(&str, u32), usize> = BTreeMap::new();
    for index in order {
        let member = members[index];
        let siblings = of_launch.entry(&member.launch).or_default();
        let known = if member.is_mpi_rank {
            let has_room =
                |job: &Job| job.size == member.size && !job.mpi_ranks.contains(&member.rank);
            siblings
                .iter()
                .rev()
                .copied()
                .take_while(|&job| !jobs[job].is_full())
                .filter(|&job| has_room(&jobs[job]))
                .last()
        } else {
            let parent =
                member.forked_from.and_then(|pid| of_process.get(&(&member.host[..], pid)));
            let began_earlier =
                |&&job: &&usize| members[jobs[job].members[0]].started <= member.started;
            parent.or(siblings.iter().rev().find(began_earlier)).or(siblings.first()).copied()
        };
        let job = known.unwrap_or_else(|| {
            siblings.push(jobs.len());
            let name = match siblings.len() {
                1 => member.launch.clone(),
                number => format!("{}.{number}", member.launch),
            };
            jobs.push(Job {
                name,
                members: Vec::new(),
                size: member.size,
                mpi_ranks: BTreeSet::new(),
            });
            jobs.len() - 1
        });
        jobs[job].members.push(index);
        jobs[job].mpi_ranks.extend(member.is_mpi_rank.then_some(member.rank));
        of_process.insert((&member.host, member.pid), job);
    }
    jobs.sort_by_key(|job| members[job.members[0]].started);
    for job in &mut jobs {
        job.members.sort_by_key(|&index| (members[index].rank, !members[index].is_mpi_rank));
    }
    jobs
}

impl Job {
    fn is_full(&self) -> bool {
        self.mpi_ranks.len() >= self.size as usize
    }

    /// The ranks that left no trace, as ranges from first to last.
    pub fn missing_ranks(&self, members: &[&Member]) -> Vec<(u32, u32)> {
        let announced: BTreeSet<u32> =
            self.members.iter().map(|&index| members[index].rank).collect();
        let present = if self.mpi_ranks.is_empty() { &announced } else { &self.mpi_ranks };
        let (mut missing, mut next) = (Vec::new(), 0);
        for &rank in present.range(..self.size).chain([&self.size]) {
            missing.extend((rank > next).then(|| (next, rank - 1)));
            next = rank.saturating_add(1);
        }
        missing
    }
}
