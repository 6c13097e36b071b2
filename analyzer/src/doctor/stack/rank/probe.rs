//! One rank's part in a job: find a partner, and take the plan's steps.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::cuda::{self, DeviceBlock};
use super::mpi::Mpi;
use super::observing;
use super::pair::{self, LEADER, Leader};
use super::recycling::Buffer;
use super::witness::Witness;
use crate::doctor::stack::facts::{Job, Outcome};
use crate::doctor::stack::protocol::{Answer, Direction, Loaded, Message, Plan, Step};
use crate::doctor::stack::routes::{self, CUDA, Way};
use crate::libraries::setup;

/// By how much a rank's own time limit exceeds that of `doctor`, which should act first.
const SPARE_SECONDS: u32 = 30;

/// A host's name, and then the limit on locked memory.
type RankInfo = [u8; HOST_BYTES + size_of::<u64>()];
const HOST_BYTES: usize = 72;

pub fn run(plan: &Plan, library: &Path, traces: Option<&Path>) -> Result<Mpi> {
    let longest = plan.start_seconds.max(plan.transfer_seconds);
    let memlock_bytes = limited(memlock_limit()).filter(|_| !adapters().is_empty());
    Message::Loaded(Loaded { library: library.into(), memlock_bytes }).say()?;
    die_after(longest);
    if plan.starts_cuda {
        cuda::start()?;
    }
    let mpi = Mpi::init(library)?;
    let cards = mpi.allgather(&own_info())?;
    let hosts: Vec<String> = cards.iter().map(host_of).collect();
    let partner = partner_among(&hosts);
    if mpi.rank == LEADER {
        let lowest_limit = cards
            .iter()
            .filter_map(|info| info.last_chunk().copied().map(u64::from_ne_bytes))
            .min();
        Message::Ready(Job {
            mpi: setup::title_of_library(&mpi.version()),
            library: library.display().to_string(),
            ranks: mpi.size as u32,
            hosts: [LEADER].into_iter().chain(partner).map(|rank| hosts[rank].clone()).collect(),
            memlock_bytes: lowest_limit.and_then(limited),
            adapters: adapters(),
            is_cuda_aware: mpi.is_cuda_aware(),
        })
        .say()?;
        partner.map_or(Ok(()), |partner| lead(Leader::connect(&mpi, partner)?, plan, traces))?;
        Message::Finished.say()?;
    } else if Some(mpi.rank) == partner {
        pair::serve(&mpi, || die_after(longest))?;
    } else {
        die_after(
            plan.transfer_seconds
                .saturating_mul(plan.steps.len() as u32)
                .saturating_add(3 * longest),
        );
    }
    Ok(mpi)
}

/// Sets an alarm, so that a stuck rank does not outlive a launcher that was killed.
fn die_after(seconds: u32) {
    // SAFETY: neither takes a pointer.
    unsafe {
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::alarm(seconds.saturating_add(SPARE_SECONDS));
    }
}

fn memlock_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit.rlim_cur
}

fn limited(limit: u64) -> Option<u64> {
    (limit != libc::RLIM_INFINITY).then_some(limit)
}

fn own_info() -> RankInfo {
    let mut info = [0; size_of::<RankInfo>()];
    // SAFETY: `info` has that much room.
    unsafe { libc::gethostname(info.as_mut_ptr().cast(), HOST_BYTES) };
    info[HOST_BYTES..].copy_from_slice(&memlock_limit().to_ne_bytes());
    info
}

fn host_of(info: &RankInfo) -> String {
    String::from_utf8_lossy(&info[..HOST_BYTES]).trim_end_matches('\0').to_owned()
}

/// Prefers a rank on another host, since only that traffic must use the network.
fn partner_among(hosts: &[String]) -> Option<usize> {
    hosts.iter().position(|host| *host != hosts[LEADER]).or((hosts.len() > 1).then_some(1))
}

fn adapters() -> Vec<String> {
    let classes = ["/sys/class/infiniband", "/sys/class/cxi"].map(fs::read_dir);
    let entries = classes.into_iter().flatten().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

fn lead(mut leader: Leader, plan: &Plan, traces: Option<&Path>) -> Result<()> {
    for (number, step) in plan.steps.iter().enumerate() {
        let seconds = match step {
            Step::Route(route, _) if route != CUDA => plan.transfer_seconds,
            _ => plan.start_seconds.max(plan.transfer_seconds),
        };
        die_after(seconds);
        Message::Began { seconds }.say()?;
        let answer = match step {
            Step::Bandwidth => Answer::BytesPerSecond(leader.bytes_per_second()?),
            Step::Route(route, direction) => {
                let way =
                    routes::named(route).context("the hosts' versions of pinwatch differ")?.way;
                try_route(&mut leader, way, *direction, number, plan.transfer_seconds)?
            }
            Step::DeviceReuse => try_device_reuse(&mut leader, plan.transfer_seconds)?,
            Step::Observe => {
                let network = traces.context("nothing was traced").and_then(observing::network);
                network.map_or_else(impossible, Answer::Observed)
            }
        };
        Message::Answered(answer).say()?;
    }
    leader.dismiss()
}

fn impossible(error: anyhow::Error) -> Answer {
    Answer::Impossible(format!("{error:#}"))
}

/// Transfers a buffer, releases it, gets its address back, and transfers other bytes.
fn try_route(
    leader: &mut Leader,
    way: Way,
    direction: Direction,
    number: usize,
    seconds: u32,
) -> Result<Answer> {
    let mut buffer = match Buffer::allocate(way, number) {
        Ok(buffer) => buffer,
        Err(error) => return Ok(impossible(error)),
    };
    let is_first_right = leader.transfer(buffer.bytes(), direction)?;
    let mut new_pages = false;
    if way != Way::Pool {
        if !is_first_right {
            return Ok(Answer::Impossible("the data was wrong before the release".into()));
        }
        die_after(seconds);
        Message::Releasing { seconds }.say()?;
        let witness = Witness::of(buffer.bytes());
        buffer = match buffer.recycle() {
            Ok(buffer) => buffer,
            Err(error) => return Ok(impossible(error)),
        };
        if !witness.sees_a_release(buffer.bytes()) {
            return Ok(Answer::Impossible("the same pages came back".into()));
        }
        new_pages = witness.holds_the_page();
    }
    let is_right = leader.transfer(buffer.bytes(), direction)? && is_first_right;
    buffer.retire();
    let outcome = if is_right { Outcome::Ok } else { Outcome::Corrupt };
    Ok(Answer::Transferred { outcome, new_pages })
}

fn try_device_reuse(leader: &mut Leader, seconds: u32) -> Result<Answer> {
    let old = DeviceBlock::allocate()?;
    if !leader.send_from_device(&old)? {
        return Ok(Answer::Impossible("the data was wrong before the free".into()));
    }
    Message::Releasing { seconds }.say()?;
    let address = old.0;
    let new = old.free().and_then(|()| DeviceBlock::allocate())?;
    if new.0 != address {
        return Ok(Answer::Impossible("the address did not come back".into()));
    }
    let outcome = if leader.send_from_device(&new)? { Outcome::Ok } else { Outcome::Corrupt };
    Ok(Answer::Transferred { outcome, new_pages: true })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partner_is_on_another_host_if_any_rank_is() {
        let partner =
            |hosts: &str| partner_among(&hosts.split(' ').map(String::from).collect::<Vec<_>>());
        assert_eq!(["a", "a a a", "a a b b"].map(partner), [None, Some(1), Some(2)]);
    }
}
