"""A bundle comes from someone else. A bad one is refused, and leaves nothing behind."""

import gzip
import io
import json
import os
import random
import signal
import subprocess
import tarfile
import time

import pytest

from harness.paths import ROOT, STORED_TRACES
from harness.process import Command, run

SAMPLE = ROOT / "tests/bundles/version-1.tar.gz"
MANIFEST, SYMBOLS = "pinwatch-bundle/manifest.json", "pinwatch-bundle/symbols.json"
TRACES = "pinwatch-bundle/traces"
MIB = 1 << 20


@pytest.fixture
def refusal(pinwatch, tmp_path):
    def refusal_of(data, *command):
        bundle, scratch = tmp_path / "bad.tar.gz", tmp_path / "scratch"
        bundle.write_bytes(data)
        scratch.mkdir(exist_ok=True)
        words = [pinwatch.binary, *(command or ["analyze"]), bundle]
        result = run(Command(words, {"TMPDIR": str(scratch)}), cwd=scratch, timeout=30).expect(2)
        (line,) = result.stderr.splitlines()
        assert line.startswith(f"pinwatch: error: cannot read the bundle {bundle}: ")
        assert (result.stdout, set(tmp_path.rglob("*"))) == ("", {bundle, scratch})
        return line

    return refusal_of


def member(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), **fields}.items():
        setattr(info, field, value)
    return info.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


def changed(*added, listing=(), without=(), **fields):
    """The sample with further members, further files in its manifest, or other fields there."""
    with tarfile.open(SAMPLE) as archive:
        held = {it.name: file.read() for it in archive if (file := archive.extractfile(it))}
    manifest = json.loads(held[MANIFEST]) | fields
    manifest["files"] |= dict.fromkeys(listing, 0)
    held[MANIFEST] = json.dumps(manifest).encode()
    kept = [member(name, data) for name, data in held.items() if not name.endswith(without)]
    return gzip.compress(b"".join([*kept, *added, bytes(1024)]), 1)


def test_the_stored_sample_keeps_its_verdict_and_its_lines(pinwatch, tmp_path):
    (tmp_path / "repacked").write_bytes(changed(member(TRACES, type=tarfile.DIRTYPE)))
    for bundle in (SAMPLE, tmp_path / "repacked"):
        report = pinwatch.trace(bundle).report()
        assert (report.status, report["complete"]) == (1, True)
        (finding,) = report.alarms
        step = finding.event("release")
        assert (finding["rule"], step.line) == ("freed-in-flight", ("ticket.c", 14))
        assert step["source"].strip() == "free(halo); /* mark: free */"


@pytest.mark.parametrize("command", ["analyze", "memory", "dump", "analyze --parts parts"])
def test_every_reader_refuses_a_bundle_that_is_cut_short(refusal, command):
    assert "damaged or cut short" in refusal(SAMPLE.read_bytes()[:-1], *command.split())


def test_damage_anywhere_is_refused(refusal):
    data, seeded = SAMPLE.read_bytes(), random.Random(1)
    for length in (0, 1, 5, 200, len(data) // 2):
        assert "damaged" in refusal(data[:length])
    # Bytes 3 to 9 hold gzip's flags and date, which no checksum covers.
    for at in (0, len(data) - 6, *seeded.sample(range(10, len(data)), 20)):
        refusal(data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :])
    assert "follows its end" in refusal(data + b"more")
    assert "tar header" in refusal(gzip.compress(b"no tar file " * 100))


def trace(name, data=b"", **fields):
    return changed(member(f"{TRACES}/{name}", data, **fields), listing=[name])


NO_FRAME = [{"name": {"path": "a", "build_id": ""}, "frames": {"1": []}}]
BAD = {
    "parent": (lambda: changed(member("../out.pwt")), "leads outside"),
    "listed parent": (lambda: trace("../../out.pwt"), "leads outside"),
    "absolute": (lambda: changed(member("/no/such/out.pwt")), "leads outside"),
    "listed absolute": (lambda: trace("/no/such/out.pwt"), "leads outside"),
    "symlink": (lambda: trace("a.pwt", type=tarfile.SYMTYPE, linkname=".."), "is a link"),
    "hard link": (lambda: trace("a.pwt", type=tarfile.LNKTYPE, linkname=MANIFEST), "is a link"),
    "device": (lambda: trace("a.pwt", type=tarfile.CHRTYPE), "is a device"),
    "pipe": (lambda: trace("a.pwt", type=tarfile.FIFOTYPE), "is a named pipe"),
    "unlisted": (
        lambda: changed(member(f"{TRACES}/\x1b[2J.pwt")),
        r"not list pinwatch-bundle/traces/\u{1b}",
    ),
    "foreign": (lambda: trace("pinwatch.toml"), "does not belong"),
    "deep": (lambda: trace("a/b/c/d/e.pwt"), "does not belong"),
    "twice": (lambda: changed(member(SYMBOLS, b"[]")), "twice"),
    "no trace": (lambda: changed(without=".pwt"), f"lacks {TRACES}/run-"),
    "no symbols": (lambda: changed(without=SYMBOLS), f"lacks {SYMBOLS}"),
    "bad symbols": (lambda: changed(member(SYMBOLS, b"[1]"), without=SYMBOLS), SYMBOLS),
    "no frame": (
        lambda: changed(member(SYMBOLS, json.dumps(NO_FRAME).encode()), without=SYMBOLS),
        "has no frame",
    ),
    "newer": (lambda: changed(version=2), "version 2, and this pinwatch reads version 1"),
    "plain archive": ((STORED_TRACES / "particles.tar.gz").read_bytes, "unpack it"),
    "huge": (lambda: changed(bytes=1 << 40), "limit of 64 GiB"),
    "huge trace": (lambda: trace("a.pwt", size=5 << 30), "has 5 GiB, and the limit is 4 GiB"),
    "declared zeroes": (lambda: changed(bytes=1 << 30), "more than 100 times its size"),
    "long name": (lambda: changed(member("a" * MIB)), "outside its files"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_bundle_is_refused_by_its_fault(refusal, case):
    make, reason = BAD[case]
    assert reason in refusal(make())


def zeroes(path):
    """A manifest that declares nothing, and a trace of 128 MiB."""
    manifest = {"version": 1, "writer": "", "bytes": 0, "files": {"a.pwt": 0}, "notes": []}
    with gzip.open(path, "wb", 6) as out:
        out.write(member(MANIFEST, json.dumps(manifest).encode()))
        out.write(member(f"{TRACES}/a.pwt", size=128 * MIB))
        out.writelines([bytes(MIB)] * 128)


def test_unpacking_stops_at_far_more_than_the_size(refusal):
    zeroes(packed := io.BytesIO())
    assert "more than 100 times its size" in refusal(packed.getvalue())


def test_an_interrupted_reader_removes_what_it_unpacked(pinwatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    words = [pinwatch.binary, "dump", SAMPLE]
    # The pipe is full, so the command waits with its files unpacked.
    reader, writer = os.pipe2(os.O_NONBLOCK)
    os.write(writer, bytes(MIB))
    os.set_blocking(writer, True)
    with subprocess.Popen(words, stdout=writer, env={"TMPDIR": str(scratch)}) as process:
        deadline = time.monotonic() + 30
        while not (unpacked := list(scratch.rglob("*.pwt"))) and time.monotonic() < deadline:
            time.sleep(0.01)
        process.terminate()
    os.close(reader)
    os.close(writer)
    assert unpacked
    assert (process.returncode, list(scratch.iterdir())) == (-signal.SIGTERM, [])
