//! Finds the MPI library that goes with the launcher that started this rank.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ReadCache};

use super::mpi::Abi;

const NAMES: [&str; 4] = ["libmpi.so", "libmpich.so", "libmpi_cray.so", "libmpi_ibm.so"];
/// The programs that start ranks and are installed with their MPI.
const DAEMONS: [&str; 6] = ["orterun", "orted", "prte", "prted", "hydra_pmi_proxy", "mpispawn"];
/// What environment modules call an installation's directory.
const PREFIX_VARIABLES: [&str; 5] =
    ["MPI_HOME", "MPI_ROOT", "I_MPI_ROOT", "CRAY_MPICH_DIR", "MPICH_DIR"];

pub fn choose(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(named) = named {
        abi_of(named).with_context(|| format!("cannot use {} as MPI", named.display()))?;
        return Ok(named.to_owned());
    }
    let is_set = |name| env::var_os(name).is_some();
    let needed = match (is_set("OMPI_COMM_WORLD_SIZE"), is_set("MPI_LOCALRANKID")) {
        (true, _) => Some(Abi::OpenMpi),
        (_, true) => Some(Abi::Mpich),
        // A batch system starts any library.
        _ => None,
    };
    let fits = |path: &PathBuf| abi_of(path).is_ok_and(|abi| needed.is_none_or(|it| it == abi));
    let mut system = known_to_the_loader();
    let likelier = if is_set("PMI_FD") { Abi::Mpich } else { Abi::OpenMpi };
    system.sort_by_cached_key(|path| abi_of(path).ok() != Some(likelier));

    let (own, modules) = (launchers_prefix(), module_prefixes().into_iter().flat_map(under_prefix));
    let on_path = directories("LD_LIBRARY_PATH").into_iter().flat_map(in_directory);
    let candidates: Vec<PathBuf> = match own {
        Some(prefix) if is_systems(&prefix) => on_path.chain(system).chain(modules).collect(),
        _ => own
            .into_iter()
            .flat_map(under_prefix)
            .chain(on_path)
            .chain(modules)
            .chain(system)
            .collect(),
    };
    let found = candidates.into_iter().find(fits).and_then(|path| path.canonicalize().ok());
    found.context("found no MPI library for this launcher; load its module, or give --mpi-library")
}

/// Reads the file without loading it, since loading a library installs its hooks.
pub fn abi_of(path: &Path) -> Result<Abi> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a file");
    let file = ReadCache::new(File::open(path)?);
    let elf =
        ElfFile64::<Endianness, _>::parse(&file).ok().context("it is not a 64-bit library")?;
    let names = elf.section_by_name(".dynstr").and_then(|section| section.data().ok());
    let names = String::from_utf8_lossy(names.unwrap_or_default());
    ensure!(names.contains("MPI_Init\0"), "it has no MPI_Init");
    Ok(if path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"libmpi_abi")) {
        Abi::Standard
    } else if names.contains("ompi_mpi_comm_world\0") {
        Abi::OpenMpi
    } else {
        Abi::Mpich
    })
}

/// The nearest ancestor that is a launcher. This sees through scripts, links and wrappers.
fn launchers_prefix() -> Option<PathBuf> {
    let parent = |pid: &u32| {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let daemon = iter::successors(Some(std::os::unix::process::parent_id()), parent)
        .filter_map(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok())
        .find(|program| DAEMONS.iter().any(|daemon| program.ends_with(daemon)))?;
    prefix_of(&daemon)
}

fn module_prefixes() -> Vec<PathBuf> {
    let tools =
        directories("PATH").into_iter().flat_map(|it| [it.join("mpicc"), it.join("mpirun")]);
    let of_tools = tools.filter_map(|tool| prefix_of(&tool.canonicalize().ok()?));
    let named = PREFIX_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from);
    of_tools.chain(named).filter(|prefix| !is_systems(prefix)).collect()
}

fn prefix_of(program: &Path) -> Option<PathBuf> {
    program.ancestors().nth(2).map(Path::to_owned)
}

/// Several libraries may live there side by side.
fn is_systems(prefix: &Path) -> bool {
    prefix == "/usr" || prefix == "/"
}

fn directories(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).collect()
}

fn under_prefix(prefix: PathBuf) -> impl Iterator<Item = PathBuf> {
    ["lib", "lib64", "lib/release"].map(|it| prefix.join(it)).into_iter().flat_map(in_directory)
}

fn in_directory(directory: PathBuf) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.map(|entry| entry.path()).filter(|it| has_mpi_name(it)).collect();
    found.sort();
    found
}

/// The loader's cache holds its paths as C strings.
fn known_to_the_loader() -> Vec<PathBuf> {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let paths = cache.split(|&byte| byte == 0).filter(|string| string.starts_with(b"/"));
    paths.map(|path| PathBuf::from(OsStr::from_bytes(path))).filter(|it| has_mpi_name(it)).collect()
}

fn has_mpi_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    NAMES.iter().any(|known| name.starts_with(known.as_bytes()))
}
