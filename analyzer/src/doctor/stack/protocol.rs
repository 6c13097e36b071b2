//! How `doctor` and its ranks talk: by an argument one way and by standard output the other, which
//! every launcher passes on, also between hosts that share no directory.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::facts::{Job, Network, Outcome};

const MARK: &str = "pinwatch-probe:";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    pub library: Option<PathBuf>,
    /// Set once the rank has started itself again, with the library preloaded.
    pub is_loaded: bool,
    /// Each as `NAME=VALUE`.
    pub settings: Vec<String>,
    /// Whether each rank makes a GPU context before it starts MPI.
    pub starts_cuda: bool,
    pub steps: Vec<Step>,
    pub transfer_seconds: u32,
    pub start_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Bandwidth,
    Route(String, Direction),
    /// Sends a device buffer, frees it, and sends another from the same address.
    DeviceReuse,
    /// Runs the whole job under the tracer.
    Observe,
}

/// What the released buffer is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Send,
    Recv,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    BytesPerSecond(u64),
    Transferred { outcome: Outcome, new_pages: bool },
    Observed(Network),
    Impossible(String),
}

/// What a rank reports before MPI starts, since MPI may fail to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Loaded {
    pub library: PathBuf,
    /// The limit on locked memory, given only if the host has an adapter.
    pub memlock_bytes: Option<u64>,
}

/// Any rank may say the first two. The rest come from rank 0 alone, so that no lines interleave.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Loaded(Loaded),
    Failed(String),
    Ready(Job),
    /// The next step begins, and may take that long.
    Began {
        seconds: u32,
    },
    /// The step is about to release its buffer, and what follows may take that long.
    Releasing {
        seconds: u32,
    },
    Answered(Answer),
    Finished,
}

impl Plan {
    /// Encodes the plan as one word that no shell or launcher would change.
    pub fn encode(&self) -> Result<String> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self)?))
    }

    pub fn decode(word: &str) -> Result<Self> {
        let decode = || anyhow::Ok(serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(word)?)?);
        decode().context("the hosts have different versions of pinwatch")
    }

    pub fn is_traced(&self) -> bool {
        self.steps.contains(&Step::Observe)
    }
}

impl Message {
    pub fn say(&self) -> Result<()> {
        Ok(io::stdout().write_all(self.line()?.as_bytes())?)
    }

    fn line(&self) -> Result<String> {
        Ok(format!("{MARK}{}\n", serde_json::to_string(self)?))
    }

    /// A launcher may put a rank's label before a line, or a tag after it.
    pub fn in_line(line: &str) -> Option<Self> {
        serde_json::Deserializer::from_str(line.split_once(MARK)?.1).into_iter().next()?.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_found_among_a_launchers_labels() {
        let line = Message::Began { seconds: 7 }.line().unwrap();
        let labelled = format!("[1,0]<stdout>:{} </stdout>\r", line.trim_end());
        assert!(matches!(Message::in_line(&labelled), Some(Message::Began { seconds: 7 })));
        assert!(Message::in_line(&line[..line.len() - 4]).is_none());
    }
}
