//! Gets our variables to other hosts. Hydra and `srun` pass on the whole environment, but Open MPI
//! only what it is told to.
//!
//! `-x` and `mca_base_env_list` are left to the user: Open MPI 4 refuses a job that has both, and
//! a script may hide which of them it uses.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::{env, fs};

pub const ENV_LIST: &str = "OMPI_MCA_mca_base_env_list";
/// Open MPI 5 passes on the variables that match this list.
const PATTERNS: &str = "PMIX_MCA_pmdl_ompi_include_envars";
/// Open MPI 4 starts each host's daemon with this command, and the ranks inherit from it.
const AGENT: &str = "orte_launch_agent";
const DAEMON: &str = "orted";
/// In their jobs, the daemon's command may not pass through a shell.
const SCHEDULERS: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

type Settings = BTreeMap<OsString, OsString>;

/// The variables that make an `mpirun` under `program` pass `settings` on.
pub fn forwarding(program: &OsStr, settings: &Settings) -> Vec<(String, OsString)> {
    let mut patterns = env::var_os(PATTERNS).unwrap_or("OMPI_*,OPAL_*".into());
    settings.keys().for_each(|name| patterns.extend([",".as_ref(), name.as_os_str()]));
    let may_quote = SCHEDULERS.iter().all(|name| env::var_os(name).is_none());
    let agent = agent(&configured_agent(program), settings, may_quote);
    let agent = agent.map(|agent| (format!("OMPI_MCA_{AGENT}"), agent.into()));
    [(PATTERNS.to_owned(), patterns)].into_iter().chain(agent).collect()
}

/// `None` if a value cannot be written safely.
fn agent(configured: &str, settings: &Settings, may_quote: bool) -> Option<String> {
    let mut ours = vec!["env".to_owned()];
    for (name, value) in settings {
        let setting = format!("{}={}", name.to_str()?, value.to_str()?);
        let is_plain = setting.chars().all(|c| c.is_alphanumeric() || "_-+=/.,:@%".contains(c));
        // Open MPI splits the command at spaces, joins it again, and repeats it in double quotes.
        let can_be_quoted =
            !setting.contains(['\'', '"', '$', '`', '\\', '!', '\n']) && !setting.contains("  ");
        ours.push(match is_plain {
            true => setting,
            false => (may_quote && can_be_quoted).then(|| format!("'{setting}'"))?,
        });
    }
    // A wrapper around the daemon, such as a container, may clear the environment.
    let mut words: Vec<&str> = configured.split_whitespace().collect();
    let daemon = words.iter().rposition(|word| word.rsplit('/').next() == Some(DAEMON));
    let at = daemon.unwrap_or(0);
    words.splice(at..at, ours.iter().map(String::as_str));
    Some(words.join(" "))
}

/// Our variable overrides the files, so what they say is carried over.
fn configured_agent(program: &OsStr) -> String {
    let launcher =
        if super::environment::is_launcher(program) { program } else { "mpirun".as_ref() };
    let path = env::var_os("PATH").unwrap_or_default();
    let launcher = env::split_paths(&path).find_map(|it| it.join(launcher).canonicalize().ok());
    let files = [
        env::var_os("HOME").map(|home| PathBuf::from(home).join(".openmpi/mca-params.conf")),
        launcher.as_ref().and_then(|launcher| match launcher.ancestors().nth(2)? {
            prefix if prefix == "/usr" => Some("/etc/openmpi/openmpi-mca-params.conf".into()),
            prefix => Some(prefix.join("etc/openmpi-mca-params.conf")),
        }),
    ];
    let in_file = |file| agent_in(&String::from_utf8_lossy(&fs::read(file).ok()?));
    env::var(format!("OMPI_MCA_{AGENT}"))
        .ok()
        .or_else(|| files.into_iter().flatten().find_map(in_file))
        .filter(|agent| !agent.trim().is_empty())
        .unwrap_or(DAEMON.into())
}

fn agent_in(text: &str) -> Option<String> {
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    settings.rfind(|(name, _)| name.trim() == AGENT).map(|(_, value)| value.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent_for(configured: &str, directory: &str, may_quote: bool) -> Option<String> {
        agent(configured, &[("DIR".into(), directory.into())].into(), may_quote)
    }

    #[test]
    fn settings_go_right_before_the_daemon() {
        assert_eq!(agent_for("box run orted", "/a", true).unwrap(), "box run env DIR=/a orted");
        assert_eq!(agent_for("/my/script", "/a", true).unwrap(), "env DIR=/a /my/script");
    }

    #[test]
    fn no_value_reaches_a_shell_as_code() {
        assert_eq!(agent_for("orted", "/a b;c", true).unwrap(), "env 'DIR=/a b;c' orted");
        assert_eq!(agent_for("orted", "/a b", false), None);
        for directory in ["/a'b", "/a\"b", "/$a", "/`a`", "/a\\", "/a\nb"] {
            assert_eq!(agent_for("orted", directory, true), None);
        }
    }
}
