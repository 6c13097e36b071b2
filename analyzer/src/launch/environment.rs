//! The variables that put a job under the library.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use super::open_mpi;

const PRELOAD: &str = "LD_PRELOAD";
/// AddressSanitizer would end a program in which any library is loaded before its own.
const SANITIZER: (&str, &str) = ("ASAN_OPTIONS", "verify_asan_link_order=0");
const LAUNCHERS: [&str; 7] = ["mpirun", "mpiexec", "orterun", "prterun", "srun", "aprun", "jsrun"];

pub fn is_launcher(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
}

/// The job that `words` describe, under `library` on every host.
pub fn preloaded(
    words: &[OsString],
    library: &Path,
    run: &Path,
    options: &[(&str, &str)],
) -> Command {
    let library = library.as_os_str();
    let mut settings: Vec<(OsString, OsString)> =
        env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"PINWATCH_")).collect();
    settings.extend(options.iter().map(|(name, value)| (name.into(), value.into())));
    settings.push(("PINWATCH_DIR".into(), run.into()));
    let mut command = Command::new(&words[0]);
    command.args(arguments(words, library)).envs(settings.iter().cloned());

    // Our library goes first, to see each call before another tool changes it.
    for (name, ours) in [(PRELOAD, library), (SANITIZER.0, SANITIZER.1.as_ref())] {
        command.env(name, in_front(ours, &env::var_os(name).unwrap_or_default()));
        settings.push((name.into(), ours.into()));
    }
    if let Some(list) = env::var_os(open_mpi::ENV_LIST) {
        command.env(open_mpi::ENV_LIST, keeping(library, &list));
    }
    command.envs(open_mpi::forwarding(&words[0], &settings.into_iter().collect()));
    command
}

/// A list with colons between its items.
fn in_front(ours: &OsStr, others: &OsStr) -> OsString {
    let others = others.as_bytes().split(|&byte| byte == b':');
    let others = others.filter(|&other| !other.is_empty() && other != ours.as_bytes());
    OsString::from_vec([ours.as_bytes()].into_iter().chain(others).collect::<Vec<_>>().join(&b':'))
}

/// A launcher's option that sets the ranks' preload would replace ours.
fn arguments(words: &[OsString], library: &OsStr) -> Vec<OsString> {
    if !is_launcher(&words[0]) && Path::new(&words[0]).file_name() != Some("env".as_ref()) {
        return words[1..].to_vec();
    }
    let is_hydra_setting = |before: &[OsString]| matches!(before, [.., option, name] if name == PRELOAD && (option == "-env" || option == "-genv"));
    let rewritten = |index: usize| match is_hydra_setting(&words[..index]) {
        true => in_front(library, &words[index]),
        false => keeping(library, &words[index]),
    };
    (1..words.len()).map(rewritten).collect()
}

/// Adds `library` where `word` sets the preload, alone or in a list of settings.
fn keeping(library: &OsStr, word: &OsStr) -> OsString {
    let (word, setting) = (word.as_bytes(), format!("{PRELOAD}="));
    let is_setting = |&at: &usize| {
        word[at..].starts_with(setting.as_bytes()) && (at == 0 || b"=,;".contains(&word[at - 1]))
    };
    OsString::from_vec(match (0..word.len()).find(is_setting) {
        Some(at) => {
            let (name, value) = word.split_at(at + setting.len());
            [name, library.as_bytes(), b":", value].concat()
        }
        None => word.to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str) -> String {
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        arguments(&words, "/ours.so".as_ref()).join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_preload_among_a_launchers_options_gets_ours_in_front() {
        for (line, expected) in [
            ("mpirun -x LD_PRELOAD=a.so app", "-x LD_PRELOAD=/ours.so:a.so app"),
            ("mpiexec -genv LD_PRELOAD a.so app", "-genv LD_PRELOAD /ours.so:a.so app"),
            ("srun --export=ALL,LD_PRELOAD=a.so", "--export=ALL,LD_PRELOAD=/ours.so:a.so"),
            ("/usr/bin/env LD_PRELOAD=a.so app", "LD_PRELOAD=/ours.so:a.so app"),
        ] {
            assert_eq!(rewritten(line), expected);
        }
    }

    #[test]
    fn other_words_stay() {
        for line in ["mpirun -x LD_PRELOAD app", "mpirun -x OLD_PRELOAD=a", "app LD_PRELOAD=a"] {
            assert_eq!(rewritten(line), line.split_once(' ').unwrap().1);
        }
    }
}
