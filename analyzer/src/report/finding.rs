//! One hazard, with its story and its cures. Every output format is made from this.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Location;

/// A finding lists no more addresses and further uses than this.
const MAX_LISTED: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// This run was unharmed, but another stack or a longer run would not be.
    #[default]
    Latent,
    /// One link of the chain could not be observed.
    Likely,
    /// The trace shows the faulty use.
    Confirmed,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Latent => "latent",
            Self::Likely => "likely",
            Self::Confirmed => "confirmed",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub level: Level,
    pub job: String,
    pub ranks: Vec<u32>,
    pub count: u64,
    pub message: String,
    /// What the trace shows.
    pub evidence: String,
    /// What the trace does not show. `None` if the finding is confirmed.
    pub missing_link: Option<String>,
    pub cause: String,
    /// Whether the program or a library is to blame.
    pub fault: String,
    pub fixes: Vec<String>,
    /// The variables among the fixes, each as `NAME=VALUE`.
    pub settings: Vec<String>,
    /// Unless the finding is latent, the buffers of latent uses are left out.
    pub addresses: Vec<Address>,
    /// The story of one occurrence, in order.
    pub events: Vec<Step>,
    /// Other lines whose calls met the same hazard.
    pub other_uses: Vec<Location>,
    /// The other stacks of the last step, by [`Step::path`]. Suppressions need them; no report has them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_stacks: BTreeMap<String, Vec<Location>>,
    /// Other lines that led to the line of the last step. The gate sets this field and all below.
    #[serde(default)]
    pub other_callers: Vec<Location>,
    /// Where the faulty calls lie in wrappers: the lines that called those.
    #[serde(default)]
    pub called_from: Vec<Location>,
    /// The file name of the shared library that made the faulty calls.
    #[serde(default)]
    pub library: Option<String>,
    /// The name of the well-known mistake that this is.
    #[serde(default)]
    pub pattern: Option<String>,
    #[serde(default)]
    pub related: Vec<Related>,
    /// Identifies the cause from run to run.
    pub fingerprint: String,
    pub fails_gate: bool,
    /// `None` unless there is a baseline.
    pub baseline: Option<BaselineState>,
}

/// Another finding that follows from the same call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Related {
    pub rule: String,
    pub fingerprint: String,
    /// The call that both findings have, and its line.
    pub api: String,
    pub site: Option<Location>,
}

/// A frame of the user's that led to a step's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    /// Its position in the step's stack.
    pub frame: usize,
    /// The text of its line.
    pub source: Option<String>,
}

/// How a finding compares with a baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BaselineState {
    New,
    Known,
    /// The baseline has it at a lower level.
    Risen,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub role: Role,
    /// The call that pinwatch saw.
    pub call: String,
    /// The name under which the user made it.
    pub api: String,
    pub address: Address,
    pub length: u64,
    /// What happened, in a few words.
    pub label: String,
    /// The user's own frame.
    pub site: Option<Location>,
    /// The text of that line.
    pub source: Option<String>,
    pub stack: Vec<Location>,
    /// Innermost first. A recursive function is listed once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Caller>,
    /// If a shared library made the call: the position of that frame in the stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library_frame: Option<usize>,
    /// For a load or a store: the id of the thread that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<u32>,
    /// For a release that only a witness saw: the calls before and after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub between: Vec<Step>,
}

/// The part that a step plays in a finding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Allocation,
    Registration,
    /// The first transfer of a buffer, where a cache would have registered it.
    FirstUse,
    Release,
    /// A new block got the released address.
    Reallocation,
    /// The call that put a buffer in flight.
    Transfer,
    Use,
    /// A load or a store of the host's.
    Access,
    Completion,
    /// A request was freed without being completed.
    Abandonment,
    Fork,
    /// A GPU event or stream was made.
    Creation,
    Export,
    Mapping,
    Send,
    Receive,
    /// The last call before a release that only a page witness saw.
    After,
    /// The call at which the witness noticed that release.
    Before,
    /// The line of the configuration that sets the budget.
    Budget,
    /// A transfer that was open when its process stopped.
    InFlight,
    /// Any other call, such as one of a process's last.
    #[default]
    Call,
}

/// Written in hexadecimal, since JSON's numbers are too short for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Address(pub u64);

impl From<Address> for String {
    fn from(address: Address) -> Self {
        format!("{:#x}", address.0)
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.trim().to_ascii_lowercase();
        let number = u64::from_str_radix(digits.trim_start_matches("0x"), 16);
        number.map(Self).map_err(|_| format!("{text:?} is not a hexadecimal address"))
    }
}

impl Step {
    /// The user's own frame as text, or nothing.
    pub fn site_text(&self) -> String {
        self.site.as_ref().map(ToString::to_string).unwrap_or_default()
    }

    /// Identifies the source line, whatever the process and the address.
    pub fn identity(&self) -> String {
        let place = match self.site.as_ref().or(self.stack.first()) {
            Some(site) => site.identity(),
            None => self.between.iter().map(Self::identity).collect::<Vec<_>>().join(" "),
        };
        format!("{} {place}", self.api)
    }

    pub fn add_caller(&mut self, frame: usize, source: Option<String>) {
        self.callers.push(Caller { frame, source });
    }

    /// Each caller's frame, with the text of its line.
    pub fn caller_lines(&self) -> impl Iterator<Item = (&Location, Option<&String>)> {
        self.callers.iter().filter_map(|it| Some((self.stack.get(it.frame)?, it.source.as_ref())))
    }

    /// The user's own frame, and then its callers.
    pub fn own_frames(&self) -> impl Iterator<Item = &Location> {
        self.site.iter().chain(self.caller_lines().map(|(frame, _)| frame))
    }

    /// Identifies the source line together with its callers.
    pub fn path(&self) -> String {
        self.own_frames().map(|frame| frame.identity() + " ").collect()
    }

    /// The frame of the shared library that made the call, if one did.
    pub fn made_by(&self) -> Option<&Location> {
        self.stack.get(self.library_frame?)
    }
}

impl Location {
    /// Identifies the source line, or else the instruction, whatever the process.
    pub fn identity(&self) -> String {
        match self {
            Self { file: Some(file), line: Some(line), .. } => format!("{file}:{line}"),
            Self { module, offset, .. } => format!("{module:?}+{offset:?}"),
        }
    }

    /// Whether both are known to lie in one function.
    pub fn shares_function_with(&self, other: &Self) -> bool {
        self.function.is_some()
            && (&self.function, &self.file, &self.module)
                == (&other.function, &other.file, &other.module)
    }

    /// The file name of the binary, without a library's version.
    pub fn module_name(&self) -> Option<&str> {
        super::file_name(self.module.as_ref()?).split(".so.").next()
    }
}

impl AsRef<Self> for Finding {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Finding {
    /// The name under which the user made the call of the step with that role.
    pub fn api(&self, role: Role) -> &str {
        let step = self.events.iter().find(|step| step.role == role && step.call != "unknown");
        step.map_or("an unseen call", |step| &step.api)
    }

    /// Adds another occurrence of the same cause. The highest level supplies the steps.
    pub fn absorb(&mut self, mut other: Self) {
        if other.level > self.level {
            std::mem::swap(self, &mut other);
        }
        self.count = self.count.saturating_add(other.count);
        for rank in other.ranks {
            if let Err(position) = self.ranks.binary_search(&rank) {
                self.ranks.insert(position, rank);
            }
        }
        // A latent use moved the right data, so its buffer is not among those that were harmed.
        let was_unharmed = other.level == Level::Latent
            && self.level > Level::Latent
            && other.events.iter().any(|step| step.role == Role::Use);
        for address in other.addresses.into_iter().filter(|_| !was_unharmed) {
            if self.addresses.len() < MAX_LISTED && !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
        let is_same_line = |a: &Location, b: &Location| {
            a.line == b.line && a.file == b.file && (a.line.is_some() || a.offset == b.offset)
        };
        let shown = self.events.last().and_then(|step| step.site.as_ref());
        let last = other.events.pop().unwrap_or_default();
        self.other_stacks.extend(other.other_stacks);
        if last.site.is_some() {
            self.other_stacks.entry(last.path()).or_insert(last.stack);
        }
        for site in last.site.into_iter().chain(other.other_uses) {
            if !shown.into_iter().chain(&self.other_uses).any(|known| is_same_line(known, &site)) {
                self.other_uses.push(site);
            }
        }
    }

    /// Call this only after the suppressions, which must see every use.
    pub fn shorten_other_uses(&mut self) {
        self.other_uses.truncate(MAX_LISTED);
        let stacks = std::mem::take(&mut self.other_stacks);
        let Some(last) = self.events.last() else { return };
        let mut known: BTreeSet<String> = last.own_frames().map(Location::identity).collect();
        let site = last.site.as_ref().map(Location::identity);
        for stack in stacks.values() {
            let mut outer = stack.iter().skip_while(|it| Some(it.identity()) != site);
            let is_other = |frame: &&Location| {
                frame.module == last.site.as_ref().and_then(|it| it.module.clone())
                    && frame.line.is_some()
                    && !last.stack.iter().any(|it| it.identity() == frame.identity())
            };
            let caller = outer.find(is_other).filter(|it| known.insert(it.identity()));
            self.other_callers.extend(caller.cloned());
        }
        self.other_callers.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        self.other_callers.truncate(MAX_LISTED);
    }

    /// The part of the fingerprint that the faulty lines give, without their callers.
    pub fn fingerprint_of_lines(&self) -> &str {
        self.fingerprint.split('.').next().unwrap_or_default()
    }

    /// Notes that the finding with this `rule` and `fingerprint` has the call of `step` too.
    pub fn relate(&mut self, rule: String, fingerprint: String, step: usize) {
        let is_new = self.related.iter().all(|it| it.fingerprint != fingerprint);
        if is_new && fingerprint != self.fingerprint && self.related.len() < MAX_LISTED {
            let Step { api, site, .. } = &self.events[step];
            self.related.push(Related { rule, fingerprint, api: api.clone(), site: site.clone() });
        }
    }
}

/// Groups findings by fingerprint, across jobs. The order is kept, so each group's worst is first.
pub fn by_cause<'a, T: AsRef<Finding>>(items: impl IntoIterator<Item = &'a T>) -> Vec<Vec<&'a T>> {
    let (mut groups, mut positions) = (Vec::<Vec<&T>>::new(), BTreeMap::new());
    for item in items {
        let position = *positions.entry(&item.as_ref().fingerprint).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(item);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffer_of_a_latent_use_is_not_listed_among_harmed_ones() {
        let at = |level, address| Finding {
            level,
            addresses: vec![Address(address)],
            events: vec![Step { role: Role::Use, ..Step::default() }],
            ..Finding::default()
        };
        let mut finding = at(Level::Latent, 1);
        finding.absorb(at(Level::Latent, 2));
        assert_eq!(finding.addresses, [1, 2].map(Address));
        for (level, address) in [(Level::Confirmed, 3), (Level::Latent, 4), (Level::Likely, 5)] {
            finding.absorb(at(level, address));
        }
        assert_eq!(finding.addresses, [3, 5].map(Address));
    }
}
