"""The job gets each signal once, whether it was sent to pinwatch alone or to the whole group."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.endings import eventually

COUNTER = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: print("term", flush=True))
print("ready", flush=True)
time.sleep(2)
"""


@pytest.mark.parametrize(
    "senders", [[os.kill], [os.killpg], [os.kill, os.killpg]], ids=["alone", "group", "timeout"]
)
@pytest.mark.parametrize("verb", ["run", "record"])
def test_a_signal_arrives_once(pinwatch, tmp_path, senders, verb):
    command = [pinwatch.binary, verb, "--", sys.executable, "-c", COUNTER]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stdout
        assert process.stdout.readline() == "ready\n"
        for send in senders:
            send(process.pid, signal.SIGTERM)
        assert process.stdout.read() == "term\n"


def test_killing_record_kills_the_job(pinwatch, tmp_path):
    command = [pinwatch.binary, "record", "--", "sh", "-c", "echo ready; read line; echo alive"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        assert process.stdout.readline() == "ready\n"
        process.kill()
        process.wait()
        assert process.communicate("\n")[0] == ""


def test_record_gives_the_status_under_a_parent_that_ignores_its_children(pinwatch, tmp_path):
    job = "import signal; exit(57 if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN else 1)"
    command = ["env", "--ignore-signal=CHLD", pinwatch.binary, "record", "--"]
    assert subprocess.run([*command, sys.executable, "-c", job], cwd=tmp_path).returncode == 57


def test_a_job_runs_to_its_end_if_record_has_no_descriptors_to_forward_signals(pinwatch, tmp_path):
    script = 'ulimit -n 6; exec "$0" record -- sh -c "sleep 0.3; exit 57"'
    result = subprocess.run(
        ["sh", "-c", script, pinwatch.binary], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, "will not be passed on" in result.stderr) == (57, True)


def test_a_suspended_job_goes_on(pinwatch, tmp_path):
    job = "import os; print(os.getpid(), flush=True); input()"
    command = [pinwatch.binary, "record", "--", sys.executable, "-c", job]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe, process_group=0) as it:
        assert it.stdout
        statuses = [Path(f"/proc/{pid}/status") for pid in (it.pid, int(it.stdout.readline()))]
        eventually(lambda: "Threads:\t2" in statuses[0].read_text())
        it.send_signal(signal.SIGTSTP)
        eventually(lambda: all("(stopped)" in status.read_text() for status in statuses))
        it.send_signal(signal.SIGCONT)
        it.communicate(b"\n", timeout=60)
    assert it.returncode == 0
