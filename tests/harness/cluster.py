"""Other hosts and a batch system, all on this machine."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.mpi import Mpi
from harness.process import Command, run

HOSTS = "localhost,127.0.0.2"
"""Launchers take the second for another host."""

_AGENT = """#!/bin/sh
# Stands in for ssh: drops the options, the host and the environment.
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
cd /
exec env -i PATH="$PATH" HOME=/nonexistent ON_OTHER_HOST=yes {shell} -c {prelude}"$*"
"""

# Open MPI wants an interface besides the loopback. This one leads nowhere.
_PRIVATE_NETWORK = """
hostname localhost
ip link add near type veth peer name far
ip address add 10.0.0.1/24 dev near
for link in lo near far; do ip link set $link up; done
echo ready
exec sleep infinity
"""

_SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
MailProg=/bin/true
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
SlurmdParameters=config_overrides
NodeName=localhost CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


def on_two_hosts(
    mpi: Mpi, program: Command, *options: str, scratch: Path, unshared: Sequence[Path] = ()
) -> Command:
    """Runs rank 1 on a host that inherits nothing, and whose `unshared` directories are empty."""
    mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(path))}; " for path in unshared)
    shell = "unshare --map-root-user --mount sh" if unshared else "sh"
    agent = scratch / "agent"
    agent.write_text(_AGENT.format(shell=shell, prelude=shlex.quote(mounts)))
    agent.chmod(0o755)
    if mpi.family == "openmpi":
        network = {"plm_rsh_agent": str(agent), "btl": "tcp,self", "btl_tcp_if_include": "lo"}
        network |= {"pml": "ob1"}
        words = [word for setting in network.items() for word in ("--mca", *setting)]
        return mpi.launch(program, "--host", HOSTS, *words, *options)
    words = ["-launcher", "ssh", "-launcher-exec", str(agent), "-iface", "lo", "-ppn", "1"]
    job = mpi.launch(program, "-hosts", HOSTS, *words, *options)
    return job.with_env({"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", "FI_PROVIDER": "tcp"})


@dataclass(frozen=True)
class Slurm:
    namespace: int
    """A process in the network namespace that the daemons listen in."""
    configuration: Path

    def inside(self, command: Command) -> Command:
        enter = ("nsenter", "--target", str(self.namespace), "--net", "--uts")
        return command.under(*enter).with_env({"SLURM_CONF": str(self.configuration)})


@contextlib.contextmanager
def one_node_slurm(directory: Path) -> Iterator[Slurm]:
    """Needs root. The daemons trust anyone, so they get a network that nothing else is on."""
    configuration = directory / "slurm.conf"
    configuration.write_text(_SLURM_CONF.format(directory=directory))
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("w"))

        def start(command: Command, stdout=log) -> subprocess.Popen:
            env = {**os.environ, **command.env}
            process = subprocess.Popen(command.words, env=env, stdout=stdout, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        unshare = Command(["unshare", "--net", "--uts", "sh", "-ec", _PRIVATE_NETWORK])
        holder = start(unshare, subprocess.PIPE)
        assert holder.stdout
        assert holder.stdout.readline() == b"ready\n", (directory / "log").read_text()
        slurm = Slurm(holder.pid, configuration)
        for daemon in ("slurmctld", "slurmd"):
            start(slurm.inside(Command([f"/usr/sbin/{daemon}", "-D"])))
        deadline = time.monotonic() + 60
        while run(slurm.inside(Command(["sinfo", "--noheader", "--format=%T"]))).stdout != "idle\n":
            assert time.monotonic() < deadline, (directory / "log").read_text()
            time.sleep(0.5)
        yield slurm
