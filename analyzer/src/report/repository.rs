//! The checkout that a report's paths are relative to.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use dashmap::DashMap;

#[derive(Clone, Debug, Default)]
pub struct Repository {
    /// Canonical, so it contains no symbolic link.
    root: PathBuf,
    /// Caches [`Self::relative`]: stacks repeat their files, and cluster file systems are slow.
    known: Arc<DashMap<String, Option<String>>>,
}

impl Repository {
    /// `root`, or else the git checkout around the working directory, or else that directory.
    pub fn find(root: Option<&Path>) -> Result<Self> {
        let root = match root {
            Some(root) => root.canonicalize().with_context(|| root.display().to_string())?,
            None => {
                let here = std::env::current_dir().unwrap_or_else(|_| "/".into());
                here.ancestors().find(|it| it.join(".git").exists()).unwrap_or(&here).to_owned()
            }
        };
        Ok(Self { root, known: Arc::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The nearest file of that name, from the working directory up to the root.
    pub fn search(&self, name: &str) -> Option<PathBuf> {
        let here = std::env::current_dir().unwrap_or_default();
        let above = here.ancestors().skip(1).take_while(|it| it.starts_with(&self.root));
        let directories = [Path::new("")].into_iter().chain(above).chain([self.root()]);
        // A dangling link counts as found, so that it gives an error and not a laxer gate.
        directories.map(|it| it.join(name)).find(|path| path.symlink_metadata().is_ok())
    }

    /// The path from the root, for a file of the repository.
    pub fn relative(&self, file: &str) -> Option<String> {
        let look = || Some(self.look_for(Path::new(file))?.to_str()?.to_owned());
        let known = self.known.entry(file.to_owned()).or_insert_with(look);
        known.clone().filter(|inside| !inside.is_empty())
    }

    fn look_for(&self, file: &Path) -> Option<PathBuf> {
        let inside = |path: &Path| path.strip_prefix(&self.root).ok().map(Path::to_owned);
        let plain = without_dots(file);
        if file.is_absolute()
            && let Ok(real) = file.canonicalize()
        {
            return inside(&real).or_else(|| inside(&plain));
        }
        // Built in another checkout or with a prefix map: take the longest suffix that exists.
        let parts: Vec<_> =
            plain.components().filter(|it| matches!(it, Component::Normal(_))).collect();
        let mut tails = (0..parts.len()).map(|start| parts[start..].iter().collect::<PathBuf>());
        inside(&plain).or_else(|| tails.find(|tail| self.root.join(tail).is_file()))
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            Component::CurDir => {}
            _ => plain.push(part),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_found_by_whatever_path_the_compiler_knew_it() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path).to_str().unwrap().to_owned();
        for directory in ["checkout/src", "checkout/build", "other/src"] {
            fs::create_dir_all(at(directory)).unwrap();
        }
        fs::write(at("checkout/src/halo.c"), "").unwrap();
        fs::write(at("other/src/halo.c"), "").unwrap();
        std::os::unix::fs::symlink(at("checkout"), at("link")).unwrap();
        let repository = Repository::find(Some(at("link").as_ref())).unwrap();

        let here =
            ["checkout/src/halo.c", "checkout/build/../src/halo.c", "link/src/halo.c"].map(at);
        let elsewhere = ["./src/halo.c", "../src/halo.c", "/no/such/runner/src/halo.c"];
        for path in here.iter().map(String::as_str).chain(elsewhere) {
            assert_eq!(repository.relative(path).as_deref(), Some("src/halo.c"), "{path}");
        }
        for path in [&at("other/src/halo.c"), &at("checkout/../gone.c"), "/no/such.c", ""] {
            assert_eq!(repository.relative(path), None, "{path}");
        }
    }
}
