//! Works through trace files on all cores, within a bound on memory, and shows how far it is.

use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use rayon::prelude::*;

/// No more of the files than this are open at once, unless one alone is larger. A file's records
/// take less memory than the file.
const OPEN_BYTES: u64 = 512 << 20;

/// The results are in the order of the files. Progress shows only if standard error is a terminal.
pub fn for_each_file<R: Send>(files: &[PathBuf], work: impl Fn(&Path) -> R + Sync) -> Vec<R> {
    let style = ProgressStyle::with_template("analyzing [{bar:30}] {pos}/{len} traces, {eta} left");
    let progress = ProgressBar::new(files.len() as u64)
        .with_style(style.expect("it is valid").progress_chars("=> "));
    let (open, closed) = (Mutex::new(0), Condvar::new());
    let one = |path: &PathBuf| {
        let bytes = path.metadata().map_or(0, |file| file.len()).min(OPEN_BYTES);
        let lock = || open.lock().unwrap_or_else(PoisonError::into_inner);
        *closed
            .wait_while(lock(), |open| *open + bytes > OPEN_BYTES)
            .unwrap_or_else(PoisonError::into_inner) += bytes;
        let result = work(path);
        *lock() -= bytes;
        closed.notify_all();
        progress.inc(1);
        result
    };
    let results = files.par_iter().with_max_len(1).map(one).collect();
    progress.finish_and_clear();
    results
}
