"""What the end-to-end tests share: building programs, running them, and reading reports."""

import pytest

# These make assertions for the tests, and their failures should show values too.
pytest.register_assert_rewrite(
    "harness.frameworks", "harness.hosts", "harness.particles", "harness.report"
)
