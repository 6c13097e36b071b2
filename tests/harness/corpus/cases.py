"""The jobs of the corpus. A new rule needs one here, in a folder of its own name."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from harness import (
    cuda_cases,
    endings,
    hazards,
    long_run,
    nccl,
    particles,
    routes,
    surroundings,
    watching,
)
from harness import cuda_tables as tables
from harness.build import Builder
from harness.corpus.entries import SOURCE_PREFIX
from harness.cuda import RAW_OVERLAY, StandIn
from harness.denials import denied
from harness.gate import STAGING
from harness.guard import GUARD
from harness.hazards import HAZARDS, VERBS_PROGRAMS, VERIFY
from harness.lab import Job, Lab, mpi_of
from harness.mpi import system_mpi
from harness.paths import CUDA_PROGRAMS, GATE_SAMPLES, MPI_PROGRAMS, ROOT
from harness.pinwatch import Pinwatch
from harness.process import Command
from harness.stack_doctor import STORED_PROFILE

Settings = Mapping[str, str]

MOCK_VERBS = VERBS_PROGRAMS / "mock_verbs.c"
COPIED_MPI = "libmpi.so.40"
PLAIN: Settings = {}
HIDDEN = {"PINWATCH_WORK_REQUESTS": "0"}


class Tools:
    """Builds programs in a scratch directory, with no path of the checkout in them."""

    def __init__(self, pinwatch: Pinwatch):
        self.pinwatch = pinwatch
        self.work = pinwatch.scratch
        self.source_roots = (ROOT, self.work)
        flags = [f"-ffile-prefix-map={root}/={SOURCE_PREFIX}" for root in self.source_roots]
        self.builder = Builder(self.work, flags)
        self.standin = StandIn(self.builder)

    @cached_property
    def lab(self) -> Lab:
        return Lab(self.work, self.pinwatch)


Recipe = Callable[[Tools], Command | Job]
"""Gives a command to run on this machine, or a job for the lab."""


@dataclass(frozen=True)
class Case:
    name: str
    """FOLDER/NAME."""
    shows: str | None
    """A finding that some report must have, as "LEVEL RULE" or just the level of the folder's
    rule. None if no report may have any. It keeps a run that went astray from being stored."""
    recipe: Recipe
    commands: Sequence[str] = ("analyze",)
    files: Mapping[str, Callable[[Tools], Path]] = field(default_factory=dict)
    """What the commands name, to be packed with the trace."""


def in_lab(stack: str, *cases: str, settings: Settings = PLAIN) -> Recipe:
    def recipe(tools: Tools) -> Job:
        program = routes.program(tools.builder, mpi_of(stack), *cases)
        return Job(tools.lab.launch(stack, program).with_env(settings))

    return recipe


def particles_in_lab(stack: str, *arguments: str, settings: Settings = RAW_OVERLAY) -> Recipe:
    def recipe(tools: Tools) -> Job:
        program = particles.program(tools.standin, mpi_of(stack)).with_arguments(*arguments)
        return Job(tools.lab.launch(stack, program).with_env(settings))

    return recipe


def surrounded(make_job: Callable[..., Job], *arguments: str) -> Recipe:
    return lambda tools: make_job(tools.lab, tools.builder, *arguments)


def low_limit(tools: Tools) -> Job:
    """The step is named after a frame in MPI's library, if the analyzing machine has that very
    build. So the job runs on a copy, which no machine will have."""
    directory = tools.work / "mpi"
    directory.mkdir()
    shutil.copy(mpi_of("openib").library(), directory / COPIED_MPI)
    job = surroundings.limited(tools.lab, tools.builder, "openib", "8 MiB")
    return replace(job, command=job.command.with_env({"LD_LIBRARY_PATH": str(directory)}))


def wrapped_ring(tools: Tools) -> Job:
    program = long_run.program(tools.standin, mpi_of("openib"), "faulty", long_run.CALLS_TO_WRAP)
    return Job(tools.lab.launch("openib", program).with_env(RAW_OVERLAY | long_run.SMALLEST_RING))


def denied_witness(tools: Tools) -> Job:
    program = routes.program(tools.builder, mpi_of("openib"), "send:raw-madvise")
    return Job(
        tools.lab.launch("openib", denied(tools.builder, program, "vmsplice", "userfaultfd"))
    )


def measured_profile(tools: Tools) -> Path:
    ranks = Command(["env", f"LD_LIBRARY_PATH={tools.standin.directory}"], RAW_OVERLAY)
    doctor = tools.pinwatch.wrap(tools.lab.launch("mpich", ranks), "doctor", "--save", "saved.json")
    recording = tools.lab.run({"doctor": Job(doctor, traced=False)})["doctor"]
    recording.job.expect(1)
    return recording.cwd / "saved.json"


def particles_here(tools: Tools) -> Command:
    mpi = system_mpi("openmpi")
    return mpi.launch(particles.program(tools.standin, mpi))


def routes_here(tools: Tools) -> Command:
    mpi = system_mpi("mpich")
    return mpi.launch(routes.program(tools.builder, mpi, *routes.both_ways(routes.ROUTES)))


def mpi_hazard(
    source: Path, *cases: str, library: Path | None = None, settings: Settings = PLAIN
) -> Recipe:
    def recipe(tools: Tools) -> Command:
        program = hazards.Program(source, library)
        job = program.job(tools.builder, system_mpi("openmpi"), "faulty", *cases)
        return job.with_env(settings)

    return recipe


def early_access(case: str) -> Recipe:
    def recipe(tools: Tools) -> Command:
        mpi = system_mpi("openmpi")
        program = watching.built(tools.builder, mpi, "early.c")
        return watching.launched(mpi, program, "faulty", case).with_env(watching.WATCH)

    return recipe


def refused_export(tools: Tools) -> Command:
    job = tables.DEVICE_MESSAGES.job(tools.standin, system_mpi("openmpi"))
    return job.with_arguments("pool-block").with_env({"GPU_AWARE_MODE": "1"})


def cuda_hazard(program: cuda_cases.Program, *names: str) -> Recipe:
    """With no names, runs every case that does not crash."""

    def recipe(tools: Tools) -> Command:
        by_name = {case.name: case for case in program.cases}
        cases = [by_name[it] for it in names] or [it for it in program.cases if not it.crashes]
        job = program.job(
            tools.standin, system_mpi("openmpi") if program.uses_mpi else None, *cases
        )
        return job.with_env(VERIFY if any(it.needs_verify for it in cases) else {})

    return recipe


def registered(case: str, settings: Settings = PLAIN) -> Recipe:
    def recipe(tools: Tools) -> Command:
        program = tools.standin.program(CUDA_PROGRAMS / "registered.c")
        return program.with_arguments(case).with_env(settings)

    return recipe


def deaf_cache(route: str, settings: Settings = PLAIN) -> Recipe:
    def recipe(tools: Tools) -> Command:
        flags = [tools.builder.library(MOCK_VERBS)]
        program = tools.standin.program(VERBS_PROGRAMS / "deaf_cache.c", flags=flags)
        return program.with_arguments(route, "5").with_env(settings)

    return recipe


def engine(how: str) -> Recipe:
    def recipe(tools: Tools) -> Job:
        program = tools.builder.program(VERBS_PROGRAMS / "engine.c", flags=["-libverbs"])
        return Job(Command([program, "faulty", how]))

    return recipe


def remapped_under_nccl(tools: Tools) -> Command:
    source = nccl.NCCL_PROGRAMS / "lifetimes.c"
    return nccl.program(tools.builder, tools.standin, source).with_arguments("remapped")


def remapped_dma_buf(tools: Tools) -> Command:
    flags = (tools.builder.library(MOCK_VERBS), "-lcuda")
    program = tools.standin.program(VERBS_PROGRAMS / "device_memory.c", flags=flags)
    return program.with_arguments("dma-buf")


def hot_loop(tools: Tools) -> Command:
    mpi = system_mpi("mpich")
    program = tools.standin.program(MPI_PROGRAMS / "hot_loop.c", mpi=mpi)
    return mpi.launch(program.with_arguments("freed"), ranks=1)


def host_memory(tools: Tools) -> Command:
    flags = ["-shared", "-fPIC", "-lcuda"]
    library = tools.standin.program(CUDA_PROGRAMS / "accel.c", runtime="none", flags=flags)
    program = tools.standin.program(
        CUDA_PROGRAMS / "host_memory.c", flags=[library.words[0], "-lcuda"]
    )
    return program.with_arguments("512", "64", "48").with_env({"PINWATCH_MEMORY": "1"})


def staging(tools: Tools) -> Command:
    """The job that the gate's samples were written for. They expect its source in src/."""
    (tools.work / "src").mkdir(exist_ok=True)
    source, mpi = Path(shutil.copy(STAGING, tools.work / "src")), system_mpi("openmpi")
    return mpi.launch(tools.standin.program(source, mpi=mpi), ranks=1)


def judged_as(*stacks: str) -> list[str]:
    return [f"analyze --as {stack}" for stack in stacks]


ALL_CELLS = routes.both_ways(routes.ROUTES)
STALE = "confirmed stale-registration"

STALE_REGISTRATIONS = [
    Case("stale-registration/peer-key-ucx", "confirmed", in_lab("ucx", "send:raw-munmap")),
    Case("stale-registration/peer-key-ofi", "confirmed", in_lab("ofi", "send:punch")),
    Case("stale-registration/own-key-mpich", "confirmed", in_lab("mpich", "recv:raw-madvise")),
    Case("stale-registration/particles-openib", "confirmed", particles_in_lab("openib")),
    Case(
        "stale-registration/witness-openib",
        "confirmed",
        in_lab("openib", "recv:raw-munmap", settings=HIDDEN),
    ),
    Case(
        "stale-registration/hidden-ucx", "likely", in_lab("ucx", "send:raw-fixed", settings=HIDDEN)
    ),
    Case(
        "stale-registration/guarded-openib",
        "latent",
        particles_in_lab("openib", settings=RAW_OVERLAY | GUARD),
    ),
    Case(
        "stale-registration/without-rdma",
        "latent",
        particles_here,
        ["analyze", *judged_as("openmpi-4.0.1", "openmpi-4.1")],
    ),
    Case(
        "stale-registration/own-registration",
        "confirmed",
        mpi_hazard(VERBS_PROGRAMS / "registrations.c", "pinned", library=MOCK_VERBS),
    ),
    Case("stale-registration/engine-post", "confirmed", engine("wr")),
    Case("stale-registration/engine-target", "confirmed", engine("target")),
    Case("stale-registration/nccl", "likely", remapped_under_nccl),
    Case("stale-registration/device", "confirmed", remapped_dma_buf),
    Case("stale-cuda-registration/used", "confirmed", registered("munmap-upload")),
    Case("stale-cuda-registration/raw-release", "confirmed", registered("raw-munmap-upload")),
    Case("stale-cuda-registration/refused", "confirmed", registered("register-again")),
    Case("stale-cuda-registration/left-behind", "latent", registered("released-unused")),
    Case("stale-cuda-registration/guard-unregistered", "latent", registered("free-upload", GUARD)),
    Case("stale-cuda-registration/guard-renewed", "latent", registered("discard-upload", GUARD)),
]

OTHER_RULES = [
    Case(
        "stale-ipc-handle/read",
        "confirmed",
        cuda_hazard(tables.STALE_IPC_HANDLE, "read-old-mapping"),
    ),
    Case(
        "memory-kind-changed/to-device",
        "likely",
        cuda_hazard(tables.MEMORY_KIND_CHANGED, "to-device-unheard"),
    ),
    Case("freed-in-flight/heap", "confirmed", mpi_hazard(HAZARDS / "freed.c", "inside_block")),
    Case("freed-in-flight/frame", "confirmed", mpi_hazard(HAZARDS / "frames.c", "array")),
    Case("freed-in-flight/lent", "confirmed", mpi_hazard(HAZARDS / "lent.c")),
    Case("freed-in-flight/window", "confirmed", mpi_hazard(HAZARDS / "freed_window.c", "fenced")),
    Case("use-after-release/persistent", "confirmed", mpi_hazard(HAZARDS / "persistent.cpp")),
    Case("out-of-bounds/heap", "confirmed", mpi_hazard(HAZARDS / "overrun.c", "tiny", "large")),
    Case(
        "unfinished-request/barrier", "confirmed", mpi_hazard(HAZARDS / "unfinished.c", "barrier")
    ),
    Case("freed-in-flight/pinned", "confirmed", cuda_hazard(tables.FREED_IN_FLIGHT, "pinned-send")),
    Case(
        "use-after-release/send", "confirmed", cuda_hazard(tables.USE_AFTER_RELEASE, "pinned-send")
    ),
    Case("out-of-bounds/copy", "confirmed", cuda_hazard(tables.OUT_OF_BOUNDS, "device-copy")),
    Case("overlapping-buffers/shift", "confirmed", mpi_hazard(HAZARDS / "overlapping.c", "shift")),
    Case(
        "unsynchronized-gpu-work/download",
        "confirmed",
        cuda_hazard(tables.UNSYNCHRONIZED_GPU_WORK, "download"),
    ),
    Case(
        "overlapping-buffers/two-streams",
        "confirmed",
        cuda_hazard(tables.STREAM_OVERLAP, "kernel-over-download"),
    ),
    Case("ipc-export-refused/pool-block", "likely", refused_export),
    Case(
        "wrong-release/pinned-by-cuda-free",
        "confirmed",
        cuda_hazard(tables.WRONG_RELEASE, "pinned-by-cuda-free"),
    ),
    Case(
        "unfinished-request/overwritten",
        "confirmed",
        mpi_hazard(HAZARDS / "unfinished.c", "overwritten"),
    ),
    Case("unfinished-request/freed", "latent", mpi_hazard(HAZARDS / "freed_request.c")),
    Case("pinned-growth/blocks", "latent", cuda_hazard(tables.PINNED_GROWTH, "blocks")),
    Case(
        "retained-by-peer/never-closed",
        "latent",
        cuda_hazard(tables.RETAINED_BY_PEER, "never-closed"),
    ),
    Case("memlock-limit/openib", "confirmed", low_limit),
    Case(
        "memlock-limit/retried",
        "latent",
        mpi_hazard(VERBS_PROGRAMS / "registrations.c", "retried", library=MOCK_VERBS),
    ),
    Case("fork-with-registrations/openib", "likely", surrounded(surroundings.forks, "openib")),
    Case("access-in-flight/load", "confirmed", early_access("in_a_loop")),
    Case("access-in-flight/system-call", "confirmed", early_access("by_read")),
    Case(
        "modified-in-flight/send",
        "confirmed",
        mpi_hazard(HAZARDS / "modified.c", "small", settings=VERIFY),
    ),
    Case(
        "modified-in-flight/upload", "confirmed", cuda_hazard(tables.MODIFIED_IN_FLIGHT, "refilled")
    ),
    Case(
        "corrupt-message/stale-mpich",
        "confirmed",
        in_lab("mpich", "send:raw-madvise", settings=HIDDEN | VERIFY),
    ),
]

# These have no snapshot: they are silent, or long, or about something else than a rule.
OTHERS = [
    Case("other/heard-openib", None, in_lab("openib", *routes.both_ways(routes.HOOKED_ROUTES))),
    Case("other/heard-ucx", None, in_lab("ucx", "send:munmap", "recv:free", settings=HIDDEN)),
    Case("other/cache-off", None, in_lab("openib-pinned0", "send:raw-munmap", "recv:punch")),
    Case("other/denied-witness", None, denied_witness),
    Case("other/matrix-openib", STALE, in_lab("openib", *ALL_CELLS)),
    Case("other/matrix-ofi", STALE, in_lab("ofi", *ALL_CELLS)),
    Case("other/matrix-hidden-mpich", STALE, in_lab("mpich", *ALL_CELLS, settings=HIDDEN)),
    Case(
        "other/matrix-guarded-ucx",
        "latent stale-registration",
        in_lab("ucx", *ALL_CELLS, settings=GUARD),
    ),
    Case("other/broken-promise", STALE, surrounded(surroundings.broken_promise, "mpich")),
    Case("other/killed", STALE, particles_in_lab("mpich", "--die", "kill")),
    Case("other/wrapped-ring", STALE, wrapped_ring),
    Case(
        "other/matrix-without-rdma",
        "likely stale-registration",
        routes_here,
        ["analyze", *judged_as("openmpi-1.6", "ucx", "measured.json", STORED_PROFILE.name)],
        {"measured.json": measured_profile, STORED_PROFILE.name: lambda _: STORED_PROFILE},
    ),
    Case("other/deaf-cache", STALE, deaf_cache("cudaFreeHost")),
    Case(
        "other/guard-over-bound", STALE, deaf_cache("munmap", GUARD | {"PINWATCH_GUARD_MIB": "5"})
    ),
    Case("other/memory", None, host_memory, ["analyze", "memory"]),
    Case("other/crashed", None, mpi_hazard(HAZARDS / "crash.c")),
    Case(
        "other/segfault",
        None,
        lambda tools: endings.job(tools.builder, system_mpi("openmpi"), endings.DIES, "released"),
    ),
    Case("other/hot-loop", "confirmed freed-in-flight", hot_loop),
    Case("other/all-freed", "latent freed-in-flight", mpi_hazard(HAZARDS / "freed.c")),
    Case(
        "other/all-overlapping", "latent overlapping-buffers", mpi_hazard(HAZARDS / "overlapping.c")
    ),
    Case(
        "other/all-corrupted",
        "confirmed corrupt-message",
        mpi_hazard(HAZARDS / "corrupted.c", library=HAZARDS / "saboteur.c", settings=VERIFY),
    ),
    Case("other/all-ipc", "confirmed stale-ipc-handle", cuda_hazard(tables.STALE_IPC_HANDLE)),
    Case(
        "other/all-gpu-work",
        "latent unsynchronized-gpu-work",
        cuda_hazard(tables.UNSYNCHRONIZED_GPU_WORK),
    ),
    Case(
        "other/library-registration",
        "confirmed stale-cuda-registration",
        cuda_hazard(tables.LIBRARY_REGISTRATION, "library-keeps-it"),
    ),
    Case(
        "other/gate",
        "confirmed pinned-growth",
        staging,
        [
            "analyze",
            "analyze --as openmpi-4.0.1 --baseline baseline-1.json",
            "analyze --config pinwatch-1.toml",
        ],
        {
            "baseline-1.json": lambda _: GATE_SAMPLES / "baseline-1.json",
            "pinwatch-1.toml": lambda _: GATE_SAMPLES / "pinwatch-1.toml",
        },
    ),
]

CASES = [*STALE_REGISTRATIONS, *OTHER_RULES, *OTHERS]
