"""What `pinwatch doctor` says of an MPI stack."""

from __future__ import annotations

import json
from typing import Any

from harness import routes
from harness.paths import ROOT
from harness.process import Result

STORED_PROFILE = ROOT / "tests/profiles/ucx-version-1.json"
"""From the lab's `ucx` stack, with the stand-in driver releasing by raw system call."""

CUDA_ROUTE = "cudaFreeHost"
ROUTES = (*routes.ROUTES, CUDA_ROUTE)


class Checkup(dict[str, Any]):
    """The JSON report."""

    def __init__(self, result: Result):
        super().__init__(json.loads(result.expect(0, 1, 3).stdout))
        self.status = result.status
        self.routes = {it["route"]: it for it in self["release_routes"]}
        self.diagnoses = {it["code"]: it for it in self["diagnoses"]}

    @property
    def stale(self) -> dict[str, bool | None]:
        return {name: route["stale"] for name, route in self.routes.items()}

    @property
    def outcomes(self) -> dict[str, tuple[str, str]]:
        return {name: (route["send"], route["recv"]) for name, route in self.routes.items()}
