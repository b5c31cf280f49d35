"""The conformance kit for exporters, and an in-memory destination that injects faults. Needs pytest."""

import pytest

pytest.register_assert_rewrite("trainer_sync.testing.conformance")

from .conformance import ExporterConformance  # noqa: E402
from .memory import MemoryExporter, MemoryTracker  # noqa: E402

__all__ = ["ExporterConformance", "MemoryExporter", "MemoryTracker"]
