"""The job gets each signal once, whether it was sent to pinwatch alone or to the whole group."""

import os
import signal
import subprocess
import sys

import pytest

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
