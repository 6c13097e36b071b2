//! Works out who waits for whom among the ranks of a job that has stopped.

use std::collections::{BTreeMap, BTreeSet};

use super::Summary;
use crate::report::post_mortem::{CurrentCall, Operation, Part};
use crate::report::{Process, words};

/// A send or a receive: its rank, its peer, its tag and its group.
type Message = (Part, u32, Option<u32>, Option<u32>, String);
/// The group and the call.
type Collective = (String, String);

#[derive(Default)]
pub struct Waiting {
    messages: BTreeSet<Message>,
    /// The members that are not in it.
    absent: BTreeMap<Collective, BTreeSet<u32>>,
}

/// What a rank waits for. A collective stands between its ranks, so that a large one stays cheap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Rank(u32),
    Collective(Collective),
}

fn collective(operation: &Operation) -> Option<Collective> {
    let group = operation.group.clone().filter(|_| operation.part == Part::Collective)?;
    Some((group, operation.step.call.trim_end_matches("_c").to_owned()))
}

impl Waiting {
    /// Also fills in each operation's `world_peer`.
    pub fn new(members: &[&Summary], processes: &mut [Process], is_needed: bool) -> Self {
        // By group and rank in there: the rank in the world, unless two claim that place.
        let mut groups: BTreeMap<&str, BTreeMap<u32, Option<u32>>> = BTreeMap::new();
        for (member, process) in members.iter().zip(&*processes).filter(|_| is_needed) {
            for (group, rank) in &member.memberships {
                let place = groups.entry(group).or_default().entry(*rank);
                place.and_modify(|it| *it = None).or_insert(Some(process.rank));
            }
        }
        let finished: BTreeSet<u32> = processes
            .iter()
            .filter(|it| it.finished && it.mpi.is_some())
            .map(|it| it.rank)
            .collect();
        let mut waiting = Self::default();
        for Process { rank, current_calls, death, .. } in processes {
            for it in current_calls.iter_mut().flat_map(|call| &mut call.operations) {
                let Some((name, group)) =
                    it.group.as_deref().and_then(|it| groups.get_key_value(it))
                else {
                    continue;
                };
                it.world_peer = it.peer.and_then(|peer| *group.get(&peer)?);
                if let Some(collective) = collective(it) {
                    let all = || group.values().flatten().copied().collect();
                    let absent = waiting.absent.entry(collective).or_insert_with(all);
                    death.is_none().then(|| absent.remove(rank));
                } else if death.is_none() {
                    let message = (it.part, *rank, it.world_peer, it.tag, (*name).to_owned());
                    waiting.messages.insert(message);
                }
            }
        }
        let finalize = waiting.absent.iter_mut().filter(|((_, call), _)| call == "MPI_Finalize");
        finalize.for_each(|(_, absent)| absent.retain(|rank| !finished.contains(rank)));
        waiting
    }

    /// Whether the peer waits for the other half of this very message, which is then only slow.
    fn is_matched(&self, rank: u32, peer: u32, it: &Operation) -> bool {
        let group = || it.group.clone().unwrap_or_default();
        let has = |part, from, tag| self.messages.contains(&(part, peer, from, tag, group()));
        match (it.part, it.tag) {
            (Part::Send, tag) => [Some(rank), None]
                .iter()
                .any(|&from| [tag, None].iter().any(|&tag| has(Part::Receive, from, tag))),
            (_, Some(tag)) => has(Part::Send, Some(rank), Some(tag)),
            (_, None) => {
                let sends =
                    self.messages.range((Part::Send, peer, Some(rank), None, String::new())..);
                let mut sends =
                    sends.take_while(|it| (it.0, it.1, it.2) == (Part::Send, peer, Some(rank)));
                sends.any(|send| Some(&send.4) == it.group.as_ref())
            }
        }
    }

    fn awaited(&self, rank: u32, call: &CurrentCall) -> impl Iterator<Item = Node> {
        call.operations.iter().filter_map(move |it| match it.world_peer {
            Some(peer) => (!self.is_matched(rank, peer, it)).then_some(Node::Rank(peer)),
            None => collective(it).map(Node::Collective),
        })
    }

    fn absent_from(&self, collective: &Collective) -> impl Iterator<Item = u32> + use<'_> {
        self.absent.get(collective).into_iter().flatten().copied()
    }

    /// Each call comes with its rank.
    pub fn awaited_ranks<'a>(
        &self,
        calls: impl Iterator<Item = (u32, &'a CurrentCall)>,
    ) -> Vec<u32> {
        let nodes: BTreeSet<Node> =
            calls.flat_map(|(rank, call)| self.awaited(rank, call)).collect();
        let mut ranks = BTreeSet::new();
        for node in nodes {
            match node {
                Node::Rank(rank) => ranks.extend([rank]),
                Node::Collective(it) => ranks.extend(self.absent_from(&it)),
            }
        }
        ranks.into_iter().collect()
    }

    pub fn conclusion(&self, processes: &[Process]) -> Option<String> {
        let mut edges: BTreeMap<Node, Vec<Node>> = BTreeMap::new();
        for it in processes.iter().filter(|it| it.death.is_none()) {
            for call in &it.current_calls {
                edges.entry(Node::Rank(it.rank)).or_default().extend(self.awaited(it.rank, call));
            }
        }
        for it in self.absent.keys() {
            edges.insert(
                Node::Collective(it.clone()),
                self.absent_from(it).map(Node::Rank).collect(),
            );
        }
        let outside = ranks_of(edges.values().flatten().filter(|it| !edges.contains_key(it)));
        if !outside.is_empty() {
            let (ranks, verb) =
                (words::ranks(&outside), if outside.len() == 1 { "is" } else { "are" });
            return Some(format!(
                "the job waits for {ranks}, which {verb} in no blocking MPI call"
            ));
        }
        let circle = ranks_of(in_circles(&edges).into_iter());
        let whom = if circle.len() == 1 { "waits for itself" } else { "wait for each other" };
        (!circle.is_empty()).then(|| {
            format!(
                "{} {whom}. Unless the job was still moving, this is a deadlock",
                words::ranks(&circle)
            )
        })
    }
}

fn ranks_of<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<u32> {
    let ranks = nodes.filter_map(|it| if let Node::Rank(rank) = it { Some(*rank) } else { None });
    ranks.collect::<BTreeSet<u32>>().into_iter().collect()
}

/// The nodes that lie on a circle, or between two.
fn in_circles(edges: &BTreeMap<Node, Vec<Node>>) -> BTreeSet<&Node> {
    let forward: Vec<(&Node, &Node)> =
        edges.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))).collect();
    let backward = forward.iter().map(|&(from, to)| (to, from)).collect();
    &leading_to_circles(forward) & &leading_to_circles(backward)
}

/// Takes away each node whose edges all lead to nodes that were taken away.
fn leading_to_circles<'a>(edges: Vec<(&'a Node, &'a Node)>) -> BTreeSet<&'a Node> {
    let (mut left, mut sources) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for (from, to) in edges {
        *left.entry(from).or_default() += 1;
        sources.entry(to).or_default().push(from);
    }
    let mut ends: Vec<&Node> =
        sources.keys().copied().filter(|it| !left.contains_key(it)).collect();
    while let Some(end) = ends.pop() {
        for &source in sources.get(end).into_iter().flatten() {
            left.entry(source).and_modify(|count| *count -= 1);
            ends.extend((left[source] == 0).then_some(source));
        }
    }
    left.into_iter().filter(|&(_, count)| count > 0).map(|(node, _)| node).collect()
}
