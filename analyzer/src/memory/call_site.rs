//! A call, described in the user's own code.

use std::fmt;

use pinwatch_trace::{Catalog, Site};
use serde::Serialize;

use crate::libraries::is_start_up;
use crate::report::Location;
use crate::symbols::Symbols;

#[derive(Clone, Debug, Serialize)]
pub struct CallSite {
    /// The call that pinwatch saw, and the name under which it was made.
    pub call: String,
    pub api: String,
    pub site: Option<Location>,
    pub source: Option<String>,
    /// The library that made it, if that is neither the user's program nor a runtime.
    pub library: Option<Box<LibraryCall>>,
    pub stack: Vec<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LibraryCall {
    /// The outermost frame inside the library, and the one that called that.
    pub entry: Location,
    pub caller: Location,
}

/// When memory became resident.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum During {
    Call {
        call: Box<CallSite>,
    },
    /// Between two driver calls that one call into a library made.
    Library {
        library: Box<LibraryCall>,
        after: Box<CallSite>,
        before: Box<CallSite>,
    },
    /// In the program's own code, or in a library at either end. `after` is missing at the start.
    Between {
        after: Option<Box<CallSite>>,
        before: Box<CallSite>,
    },
    /// There were too many places to tell them apart.
    Unknown,
}

impl CallSite {
    /// `None` for memory that is attributed to no call.
    pub fn of(catalog: &Catalog, symbols: &Symbols, site: Site) -> Option<Self> {
        let call = (site.call != 0).then(|| catalog.call(site.call).to_owned())?;
        let stack = symbols.stack(catalog, site.stack);
        let library = stack.library.map(|(entry, caller)| {
            Box::new(LibraryCall {
                // A stripped library may be entered through a header's stub, which has the name.
                entry: Location {
                    function: stack.frames[entry..caller].iter().find_map(|it| it.function.clone()),
                    ..stack.frames[entry].clone()
                },
                caller: stack.frames[caller].clone(),
            })
        });
        Some(Self {
            api: stack.api.unwrap_or_else(|| call.clone()),
            call,
            source: stack.site.as_ref().and_then(|site| symbols.source_line(site)),
            site: stack.site,
            library,
            stack: stack.frames,
        })
    }

    /// Identifies the user's call in any process, whatever the runtime does inside it.
    pub fn identity(&self) -> String {
        let frames = self.frames_from(self.site.as_ref()).iter().map(|frame| format!("{frame};"));
        format!("{self} {}", frames.collect::<String>())
    }

    /// Whether memory that this call holds belongs to a library's start-up, or to pinwatch.
    pub fn is_overhead(&self) -> bool {
        // `cudaFree(0)` is the usual way to start CUDA, and no other free takes memory.
        self.site.is_none()
            || self.api == "cudaFree"
            || is_start_up(&self.api, &self.stack, self.site.as_ref())
    }

    fn frames_from(&self, frame: Option<&Location>) -> &[Location] {
        let position = self.stack.iter().position(|it| Some(it) == frame);
        &self.stack[position.unwrap_or(self.stack.len())..]
    }
}

impl During {
    /// `is_onward` says that the stack of `after` was first seen before that of `before`. If not,
    /// equal frames mean the next iteration of a loop, so the user's code ran in between.
    pub fn between(after: Option<Box<CallSite>>, before: Box<CallSite>, is_onward: bool) -> Self {
        let Some(after) = after else { return Self::Between { after: None, before } };
        let callers = |call_site: &CallSite| {
            let library = call_site.library.as_ref()?;
            Some((library.to_string(), call_site.frames_from(Some(&library.caller)).to_vec()))
        };
        match before.library.clone() {
            Some(library) if is_onward && callers(&after) == callers(&before) => {
                Self::Library { library, after, before }
            }
            None if is_onward
                && before.api != before.call
                && after.identity() == before.identity() =>
            {
                Self::Call { call: before }
            }
            _ => Self::Between { after: Some(after), before },
        }
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A line of a script says more than the extension module behind it.
        match (&self.site, self.library.as_ref().filter(|it| it.caller.module.is_some())) {
            (Some(site), Some(library)) if *site != library.caller => {
                write!(out, "{} in {site}, inside {library}", self.api)
            }
            (_, Some(library)) => write!(out, "{} inside {library}", self.api),
            (Some(site), None) => {
                write!(out, "{} in {site}", self.api)?;
                let caller = self.frames_from(Some(site)).get(1).filter(|it| it.line.is_some());
                let caller = caller.filter(|_| site.function.as_deref() != Some("main"));
                caller.map_or(Ok(()), |it| {
                    write!(out, ", from {}", Location { function: None, ..it.clone() })
                })
            }
            (None, None) if self.call == "pinwatch" => out.write_str("pinwatch itself"),
            (None, None) if self.call == "exit" => out.write_str("the exit"),
            (None, None) => write!(out, "{} in a library's own code", self.api),
        }
    }
}

impl fmt::Display for LibraryCall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.entry.module.as_deref().or(self.entry.file.as_deref()).unwrap_or_default();
        let name = path.rsplit('/').next().unwrap_or_default();
        match self.entry.function.as_ref().filter(|_| self.caller.module.is_some()) {
            Some(function) => write!(out, "{function} ({name}) in {}", self.caller),
            None => write!(out, "{name} in {}", self.caller),
        }
    }
}

impl fmt::Display for During {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call { call } => write!(out, "during {call}"),
            Self::Library { library, .. } => write!(out, "during {library}"),
            Self::Between { after: Some(after), before } => {
                write!(out, "after {after}; before {before}")
            }
            Self::Between { after: None, before } => write!(out, "before {before}"),
            Self::Unknown => out.write_str("at too many places to tell apart"),
        }
    }
}
