"""What a trace gives away, and to whom."""

import itertools
import re
import stat
import struct

import pytest

from harness import long_run

SECRET = "hunter2-7f3a"
PRIVATE = ("AWS_SECRET_ACCESS_KEY", "PROJECT", "UCX_AUTH_TOKEN", "NCCL_COMM_ID", "FI_MY_PASSWORD")
SETTINGS = {"UCX_WARN_UNUSED_ENV_VARS": "n", "FI_UNIVERSE_SIZE": "4", "CUDA_VISIBLE_DEVICES": "0"}


@pytest.fixture(scope="module")
def recording(pinwatch, standin, mpi):
    """A job whose stale buffers were sampled, with secrets in all that it was started with."""
    program = long_run.program(standin, mpi, "faulty", 100)
    program = program.under("sh", "-c", 'env >"env.$$"; exec "$@"', SECRET)
    passed_on = ("-x", "PROJECT") if mpi.family == "openmpi" else ("-genv", "OTHER", SECRET)
    job = mpi.launch(program, *passed_on).with_env(dict.fromkeys(PRIVATE, SECRET) | SETTINGS)
    return pinwatch.record(job.under("sh", "-c", 'umask 0; exec "$@"', "sh"))


@pytest.fixture(scope="module")
def contents(recording):
    """All that was written, and its catalog's text joined up again."""
    files = [file.read_bytes() for file in recording.directory.rglob("*") if file.is_file()]
    slots = [file[at : at + 128] for file in files for at in range(256, len(file), 128)]
    return b"".join(files) + b"".join(slot[48:] for slot in slots)


def test_settings_are_recorded(contents):
    assert [name for name in SETTINGS if name.encode() not in contents] == []


def test_other_variables_are_not(contents):
    assert [word for word in (SECRET, *PRIVATE) if word.encode() in contents] == []


def test_nor_are_the_launchers_keys_and_addresses(mpi, recording, contents):
    environment = next(recording.cwd.glob("env.*")).read_text()
    values = re.findall(r"^(?:OMPI|PMIX)_\w*(?:(?i:uri)\d*|_transports)=(.+)", environment, re.M)
    assert values or mpi.family == "mpich"
    assert [value for value in values if value.encode() in contents] == []


def test_no_two_words_of_a_message_are(contents):
    # Word N of a buffer is its pattern's number, above N.
    for offset in range(8):
        words = struct.unpack_from(f"<{len(contents) // 8 - 1}Q", contents, offset)
        pairs = itertools.pairwise(words)
        assert [a for a, b in pairs if a >> 32 in (1, 2, 3) and b == a + 1] == []


def test_only_the_owner_can_reach_a_trace(recording):
    assert len(recording.files()) == 2
    for path in (recording.directory, *recording.directory.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
