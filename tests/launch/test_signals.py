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
def test_a_signal_arrives_once(pinwatch, tmp_path, senders):
    command = [pinwatch.binary, "run", "--", sys.executable, "-c", COUNTER]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stdout
        assert process.stdout.readline() == "ready\n"
        for send in senders:
            send(process.pid, signal.SIGTERM)
        assert process.stdout.read() == "term\n"
