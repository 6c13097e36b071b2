//! Unpacks the embedded `libpinwatch.so` to a place where no other user can swap it.

use std::ffi::CString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::BuildHasher;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, mem};

use anyhow::{Result, bail, ensure};

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpinwatch.so"));

/// Prefers the places that other hosts are likeliest to see: the home directory, then the run's.
pub fn unpack(run: Option<&Path>) -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = absolute("HOME").filter(|home| home.is_dir()).map(|home| home.join(".cache"));
    let temporary = format!("pinwatch-{}", user());
    let places = [
        absolute("XDG_CACHE_HOME").or(home).map(|cache| cache.join("pinwatch")),
        run.map(Path::to_owned),
        Some(env::temp_dir().join(&temporary)),
        Some(Path::new("/var/tmp").join(&temporary)),
    ];
    let mut problems = Vec::new();
    for place in places.into_iter().flatten() {
        match unpack_in(&place) {
            Ok(library) => return Ok(library),
            Err(problem) => problems.push(format!("{}: {problem}", place.display())),
        }
    }
    bail!("cannot unpack libpinwatch.so ({}); set XDG_CACHE_HOME", problems.join("; "))
}

fn unpack_in(place: &Path) -> Result<PathBuf> {
    ensure!(can_be_preloaded(place), "LD_PRELOAD cannot hold a space, colon or dollar sign");
    let version = format!("lib-{:016x}", rustc_hash::FxBuildHasher.hash_one(LIBRARY));
    DirBuilder::new().recursive(true).mode(0o700).create(place.join(&version))?;
    let directory = place.join(version).canonicalize()?;
    ensure!(can_be_preloaded(&directory), "it leads to a path that LD_PRELOAD cannot hold");
    ensure!(is_private(&directory)?, "another user could replace files there");
    ensure!(allows_execution(&directory)?, "it is mounted noexec");

    let library = directory.join("libpinwatch.so");
    let is_intact = fs::symlink_metadata(&library)
        .is_ok_and(|file| file.is_file() && file.uid() == user() && file.mode() & 0o022 == 0)
        && fs::read(&library).is_ok_and(|bytes| bytes == LIBRARY);
    if !is_intact {
        ensure!(fits_file_size_limit(), "the file-size limit is too low");
        // The file is replaced by renaming, since other ranks may be loading it.
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o500))?;
        file.persist(&library)?;
    }
    Ok(library)
}

fn user() -> u32 {
    // SAFETY: takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

pub fn can_be_preloaded(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$\t\n".contains(byte))
}

/// Whether only this user and root can rename or replace anything along the path.
fn is_private(directory: &Path) -> Result<bool> {
    const STICKY: u32 = 0o1000;
    let outsider = owner_outside_namespace();
    for (depth, ancestor) in directory.ancestors().enumerate() {
        let status = fs::metadata(ancestor)?;
        let is_closed = status.mode() & 0o022 == 0 || depth > 0 && status.mode() & STICKY != 0;
        // The first two are the library's directory and its place, which must be our own.
        let is_trusted =
            [0, user()].contains(&status.uid()) || depth > 1 && Some(status.uid()) == outsider;
        if !is_closed || !is_trusted {
            return Ok(false);
        }
    }
    Ok(true)
}

/// In a container's user namespace, root's directories appear to belong to this user.
fn owner_outside_namespace() -> Option<u32> {
    let map = fs::read_to_string("/proc/self/uid_map").ok()?;
    let maps_everyone = map.split_whitespace().eq(["0", "0", "4294967295"]);
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").ok()?;
    overflow.trim().parse().ok().filter(|_| !maps_everyone)
}

fn allows_execution(directory: &Path) -> Result<bool> {
    let path = CString::new(directory.as_os_str().as_bytes())?;
    // SAFETY: `statvfs` is plain data, which the call fills given a C string.
    unsafe {
        let mut status: libc::statvfs = mem::zeroed();
        Ok(libc::statvfs(path.as_ptr(), &mut status) != 0 || status.f_flag & libc::ST_NOEXEC == 0)
    }
}

/// Writing past the limit would raise a signal.
fn fits_file_size_limit() -> bool {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur >= LIBRARY.len() as u64
}
