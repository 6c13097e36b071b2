"""Real file systems, each mounted in a namespace that ends with the job."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import extras
from harness.pinwatch import Pinwatch, Recording
from harness.process import Command, run

_USER_NAMESPACE = ("unshare", "--map-root-user", "--mount")
_AS_ROOT = () if os.getuid() == 0 else ("sudo", "--preserve-env")


@dataclass(frozen=True)
class FileSystem:
    mount: str
    """Shell commands that mount it at `mnt`."""
    namespace: tuple[str, ...] = _USER_NAMESPACE
    package: str | None = None

    def record(self, pinwatch: Pinwatch, job: Command) -> Recording:
        """Records `job` here, and copies the trace out before the file system goes."""
        if self.package:
            extras.install(self.package)
        cwd = Path(tempfile.mkdtemp(prefix="job-", dir=pinwatch.scratch))
        script = f"""
            mkdir mnt && {{ {self.mount}; }} >&2 || exit 125
            "$@"; status=$?
            cp -r mnt/trace trace || mkdir trace
            chown -R --reference=. trace && umount mnt && exit $status
        """
        recorder = pinwatch.wrap(job, "record", "-o", cwd / "mnt/trace")
        result = run(recorder.under(*self.namespace, "sh", "-c", script, "sh"), cwd=cwd)
        return Recording(pinwatch, cwd / "trace", result)


def tmpfs(kibibytes: int) -> FileSystem:
    return FileSystem(f"mount -t tmpfs -o size={kibibytes}k tmpfs mnt")


FULL_TMPFS = FileSystem("mount -t tmpfs -o size=4k tmpfs mnt && echo >mnt/filler")

RAMFS = FileSystem("mount -t ramfs ramfs mnt")
"""Unknown to the library, which therefore treats it as it does a network file system."""

FUSE = FileSystem(
    "mkdir served && bindfs --no-allow-other -o direct_io served mnt", package="bindfs"
)
"""Every write goes to another process, and shared mappings are refused."""


def btrfs(filler: str) -> FileSystem:
    """A copy-on-write disk of 16 MiB, on which `filler` runs once it is mounted."""
    return FileSystem(
        "truncate -s 16M image && /usr/sbin/mkfs.btrfs -q --mixed image"
        f" && mount -o loop image mnt && {filler}",
        (*_AS_ROOT, "unshare", "--mount"),
        "btrfs-progs",
    )
