//! The keys of the facts that a trace states about its process.

pub const HOST: &str = "host";
pub const PROGRAM: &str = "program";
/// See [`crate::job`].
pub const JOB: &str = "job";
/// The rank that the launcher announced, known before MPI starts.
pub const LAUNCHER_RANK: &str = "launcher.rank";
/// The number of ranks that the launcher announced.
pub const LAUNCHER_SIZE: &str = "launcher.size";
/// The number of ranks that the launcher announced for this host.
pub const LAUNCHER_LOCAL_SIZE: &str = "launcher.local-size";
/// Present in a process that was forked from a traced one: the parent's pid.
pub const FORKED_FROM: &str = "forked-from";

/// In bytes.
pub const PAGE_SIZE: &str = "page-size";
/// Present if the writer ties each stale use to its holder and release by a [`crate::Link`].
pub const LINKED: &str = "linked";

/// Present if the file is not mapped, so that it may lag behind the process.
pub const UNMAPPED: &str = "unmapped";

/// Present if `--on-hazard abort` has ended the process.
pub const ABORTED_ON_HAZARD: &str = "aborted-on-hazard";
/// When the exit handlers ran, in nanoseconds since the epoch.
pub const EXITED_AT: &str = "exited-at";

/// Followed by the id of a module that has no build id: its file's [`module_stamp`].
pub const MODULE_STAMP: &str = "module.stamp.";
/// In nanoseconds since the epoch: a script that was written later may not be the one that ran.
pub const SCRIPTS_READ: &str = "scripts.read";

/// A file's size and time of last change.
pub fn module_stamp(file: &std::fs::Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("{} {}.{:09}", file.size(), file.mtime(), file.mtime_nsec())
}

pub const MPI_LIBRARY: &str = "mpi.library";
/// `openmpi`, `mpich`, `standard` or [`UNKNOWN_ABI`].
pub const MPI_ABI: &str = "mpi.abi";
pub const UNKNOWN_ABI: &str = "unknown";
pub const RANK: &str = "mpi.rank";
pub const WORLD_SIZE: &str = "mpi.size";
/// Present once MPI has been finalized.
pub const FINALIZED: &str = "mpi.finalized";

/// Followed by a framework (`pml`, `mtl`, `btl`): the components that Open MPI selected.
pub const COMPONENTS: &str = "openmpi.components.";
pub const LEAVE_PINNED: &str = "openmpi.leave-pinned";
/// `default`, `environment`, `command line`, `file`, `override file` or `library`.
pub const LEAVE_PINNED_SOURCE: &str = "openmpi.leave-pinned.source";
pub const LEAVE_PINNED_FILE: &str = "openmpi.leave-pinned.file";
pub const LEAVE_PINNED_PIPELINE: &str = "openmpi.leave-pinned.pipeline";
pub const UCX_VERSION: &str = "ucx.version";
pub const LIBFABRIC_VERSION: &str = "libfabric.version";
/// Present if libfabric opened a userfaultfd, through which the kernel tells its cache of releases.
pub const LIBFABRIC_USERFAULTFD: &str = "libfabric.userfaultfd";

/// Present if every notification of Open MPI's memory hooks reaches the trace.
pub const LISTENING_TO_OPEN_MPI: &str = "listening.openmpi";
/// Present if every notification of UCX's memory hooks reaches the trace.
pub const LISTENING_TO_UCX: &str = "listening.ucx";

/// Present if the process was recorded with `--verify`.
pub const VERIFIED: &str = "verified";
/// Present if the process was recorded with `--watch-access`.
pub const ACCESSES_WATCHED: &str = "accesses-watched";
/// Present if host memory was in flight after a call had returned, so that the program could have
/// touched it.
pub const HAD_PENDING_BUFFERS: &str = "pending-buffers";
/// Present under `--guard`: the most bytes that it keeps out of use.
pub const GUARDED: &str = "guarded";
/// Present if a guarded registration went without a page witness.
pub const GUARD_UNWITNESSED: &str = "guarded.unwitnessed";
/// Present under `--memory`, if `/proc` could be read.
pub const MEASURED: &str = "measured";
/// Present if there were too many stacks or regions to give each an account.
pub const ACCOUNTS_FULL: &str = "accounts.full";

/// Followed by the name of an RDMA adapter that the process opened.
pub const ADAPTER: &str = "adapter.";
/// The name of the adapter, if a registration with Slingshot was seen.
pub const CXI: &str = "cxi";
/// Present where libfabric may use a Slingshot adapter, whose registrations bypass verbs.
pub const SLINGSHOT: &str = "slingshot";
/// Followed by the name of an MPI, UCX, libfabric or GPU variable.
pub const ENVIRONMENT: &str = "env.";
/// Followed by a short name; the value tells the user what was not seen.
pub const BLIND_SPOT: &str = "blind.";
/// Followed by the name of a [`crate::Gap`]; the value tells the user what was not seen.
pub const GAP: &str = "gap.";
/// The blind spot of a process in which page witnesses do not work at all.
pub const NO_WITNESSES: &str = "blind.witness-denied";
/// Why the kernel monitor did not run, or did not run to the end.
pub const NO_MONITOR: &str = "monitor.off";

/// No fact, but what stands in place of a call's name at the site of a load or a store.
pub const INSTRUCTION: &str = "instruction";
