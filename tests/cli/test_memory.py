"""`pinwatch memory`, against what the kernel tells the program itself."""

from dataclasses import dataclass

import pytest

from harness.cuda import StandIn
from harness.hazards import VERBS_PROGRAMS
from harness.memory import MemoryReport
from harness.paths import CUDA_PROGRAMS, MPI_PROGRAMS
from harness.pinwatch import Recording
from harness.report import line_of
from harness.source import marked

SOURCE, LOOP = CUDA_PROGRAMS / "host_memory.c", MPI_PROGRAMS / "pinning.c"
MIB = 1 << 20
MEASURING = {"PINWATCH_MEMORY": "1"}


def line(mark):
    return marked(SOURCE, mark)


@dataclass
class Run:
    recording: Recording
    device: int
    pinned: int
    touched: int

    def __post_init__(self):
        self.report = MemoryReport(self.recording)
        steps = map(str.split, self.recording.job.stdout.splitlines())
        self.kernel = {name: (int(size), int(resident)) for name, size, resident in steps}


@pytest.fixture(scope="module")
def record(pinwatch, cuda, builder):
    is_real = not isinstance(cuda, StandIn)
    flags = ["-shared", *(["-Xcompiler"] if is_real else []), "-fPIC", "-lcuda"]
    flags += ["-Xlinker", "--strip-debug"]
    library = cuda.program(CUDA_PROGRAMS / "accel.c", runtime="none", flags=flags).words[0]
    library = library.rename(library.with_name("libaccel.so"))
    sizes = (8192, 1024, 256) if is_real else (512, 64, 48)
    program = cuda.program(SOURCE, flags=["-Xlinker", library, "-lcuda"]).with_arguments(
        *map(str, sizes)
    )
    return lambda settings: Run(
        pinwatch.record(program.with_env(settings)), *(size * MIB for size in sizes)
    )


@pytest.fixture(scope="module")
def run(record):
    return record(MEASURING)


def near(expected):
    """Within 5%, or the 1 MiB below which a change waits for the next."""
    return pytest.approx(expected, rel=0.05, abs=MIB)


@pytest.mark.parametrize("step", ["early", "context", "device", "pinned"])
def test_address_space_is_laid_to_the_line_that_reserved_it(run, step):
    own = sum(
        site["reserved"]["peak"] for site in run.report["sites"] if site["call"] == "pinwatch"
    )
    assert run.report.held(line(step), "reserved") == near(
        run.kernel[step][0] - (own if step == "context" else 0)
    )


@pytest.mark.parametrize("step", ["context", "pinned", "download"])
def test_resident_memory_is_laid_to_the_call_during_which_it_grew(run, step):
    calls = [jump for jump in run.report["growth"] if jump["during"]["kind"] == "call"]
    grown = sum(it["bytes"] for it in calls if line_of(it["during"]["call"]["site"]) == line(step))
    # Loading the driver, before its first call, takes up to 4 MiB.
    assert grown == pytest.approx(run.kernel[step][1], rel=0.05, abs=4 * MIB)


def test_device_memory_is_reserved_and_not_resident(run):
    assert run.report.held(line("device"), "device") == run.device
    assert run.report.held(line("device"), "reserved") >= run.device
    assert run.report.held(line("device"), "pinned") == 0


def test_pinned_memory_is_resident_from_its_own_call_on(run):
    assert run.report.held(line("pinned"), "pinned") == run.pinned
    assert run.report.held(line("pinned"), "resident") == near(run.kernel["pinned"][1])
    jump = run.report.largest_growth_of(line("pinned"))
    assert jump["bytes"] == near(run.pinned)
    assert line_of(jump["during"]["call"]["site"]) == line("pinned")


def test_a_first_touch_inside_a_gpu_call_is_told_from_the_reservation(run):
    jump = run.report.largest_growth_of(line("early"))
    assert jump["bytes"] == near(run.kernel["download"][1])
    assert jump["bytes"] == near(run.touched)
    call = jump["during"]["call"]
    assert (call["api"], line_of(call["site"])) == ("cudaMemcpy", line("download"))
    assert run.report.held(line("early"), "resident") == near(run.touched)
    assert run.report.held(line("download"), "resident") < run.touched / 20


@pytest.mark.parametrize(("owner", "step"), [("scratch", "build"), ("managed", "rebuild")])
def test_a_first_touch_inside_a_library_that_is_not_hooked(run, owner, step):
    jump = run.report.largest_growth_of(line(owner))
    assert jump["bytes"] == near(run.kernel[step][1])
    library = jump["during"]["library"]
    assert (library["entry"]["function"], line_of(library["caller"])) == ("accel_build", line(step))


def test_a_neighbour_in_the_same_mapping_stays_untouched(run):
    assert run.report.held(line("untouched"), "reserved") == run.touched
    assert run.report.held(line("untouched"), "resident") < run.touched / 20


def test_memory_that_comes_and_goes_between_two_calls_is_seen(run):
    during = run.report.largest_growth_of(line("brief"))["during"]
    ends = [line_of(during[end]["site"]) for end in ("after", "before")]
    assert (during["kind"], ends) == ("between", [line("wait"), line("free-brief")])
    assert run.report.held(line("brief"), "resident") == near(run.touched)
    assert run.report.held(line("brief"), "resident", "at_exit") == 0


def test_the_totals_are_the_kernels_and_the_rest_is_not_attributed(run):
    (process,) = run.report["processes"]
    for index, measure in enumerate(("reserved", "resident")):
        steps = [growth[index] for name, growth in run.kernel.items() if name != "end"]
        assert process[measure]["peak"] == near(sum(steps))
        assert max(process["over_time"][measure]) == process[measure]["peak"]
        sites = sum(site[measure]["at_exit"] for site in run.report["sites"])
        assert sites + process["unattributed"][measure]["at_exit"] == near(
            process[measure]["at_exit"]
        )
    assert 0 < process["unattributed"]["resident"]["peak"] < process["resident"]["peak"] / 10


def test_what_only_the_end_of_the_context_freed_was_left_at_exit(run):
    left = {
        mark: run.report.held(line(mark), "pinned", "at_exit") for mark in ("pinned", "staging")
    }
    assert left == {"pinned": run.pinned, "staging": 0}
    assert run.report.held(line("device"), "device", "at_exit") == 0


def test_pinned_memory_that_no_transfer_used_is_named(run):
    assert run.report.never_transferred() == {line("pinned"): run.pinned}


def test_the_text_tells_the_same(run, pinwatch):
    text = pinwatch("memory", run.recording.directory).expect(0).stdout
    print(text)
    assert f"during cudaMemcpy in main at host_memory.c:{line('download').number}\n" in text
    assert f"reserved by mmap in reserve at host_memory.c:{line('early').number}" in text
    assert (
        f"during accel_build (libaccel.so) in main at host_memory.c:{line('build').number}" in text
    )
    assert "not attributed" in text


def test_without_the_option_resident_memory_is_unknown_not_zero(record):
    run = record({})
    assert {site["resident"] for site in run.report["sites"]} == {None}
    assert run.report["growth"] == []
    assert "--memory" in " ".join(run.report["notes"])
    assert run.report.held(line("pinned"), "pinned") == run.pinned
    assert run.report.held(line("scratch"), "reserved") == run.touched
    assert run.report.held(line("device"), "device") == run.device


@pytest.fixture(scope="module")
def long_run(pinwatch, standin, openmpi):
    program = standin.program(LOOP, mpi=openmpi).with_arguments("10000")
    return pinwatch.record(openmpi.launch(program).with_env({"PINWATCH_MAX_MIB": "1", **MEASURING}))


@pytest.mark.full
def test_peaks_outlast_the_eviction_of_their_events(long_run):
    assert len(long_run.events("allocation")) < 2 * 10000
    peaks = [process["peak_pinned_bytes"] for process in long_run.report()["processes"]]
    assert peaks == [34 * MIB, 36 * MIB]
    report = MemoryReport(long_run)
    assert report.never_transferred() == {
        marked(LOOP, "kept"): 6 * MIB,
        marked(LOOP, "loop"): 2 * 10000 * 4096,
    }


@pytest.mark.full
def test_ranks_add_up_to_their_node_and_can_be_told_apart(long_run):
    (node,) = MemoryReport(long_run)["nodes"]
    assert (node["processes"], node["pinned"]) == (2, {"peak": 70 * MIB, "at_exit": 6 * MIB})
    assert MemoryReport(long_run).held(marked(LOOP, "kept"), "pinned") == 6 * MIB
    assert MemoryReport(long_run, "--rank", "1").held(marked(LOOP, "kept"), "pinned") == 4 * MIB


@pytest.mark.full
def test_a_missing_rank_makes_it_incomplete(long_run, pinwatch, tmp_path):
    first = long_run.files()[0]
    (tmp_path / first.name).write_bytes(first.read_bytes())
    report = MemoryReport(pinwatch.trace(tmp_path))
    assert (report.status, report["complete"]) == (3, False)
    assert "no trace of rank 7" in pinwatch("memory", tmp_path, "--rank", "7").expect(2).stderr


def test_pages_that_are_pinned_twice_count_once(pinwatch, standin, builder):
    source = VERBS_PROGRAMS / "pinned_twice.c"
    program = standin.program(source, flags=[builder.library(VERBS_PROGRAMS / "mock_verbs.c")])
    report = MemoryReport(pinwatch.record(program))
    marks = ("in-pinned", "in-device", "first", "overlapping")
    # The first registration keeps its part of the freed block.
    assert [report.held(marked(source, mark), "pinned") // MIB for mark in marks] == [4, 0, 3, 5]
    assert report["processes"][0]["pinned"] == {"peak": 24 * MIB, "at_exit": 12 * MIB}
