"""An in-memory destination that injects faults, and the conformance kit for exporters. Only the kit needs pytest.

`memory` is that destination. `conformance` has the kit's tests, which use the fixture in `bench`, the sample media in
`assets`, and `polls` to step through a watch.
"""

from typing import TYPE_CHECKING, Any

from .memory import MemoryExporter, MemoryTracker, RetractingExporter

if TYPE_CHECKING:
    from .conformance import ExporterConformance

__all__ = ["ExporterConformance", "MemoryExporter", "MemoryTracker", "RetractingExporter"]


def __getattr__(name: str) -> Any:
    if name != "ExporterConformance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import sys

    import pytest

    if f"{__name__}.conformance" not in sys.modules:
        pytest.register_assert_rewrite(f"{__name__}.conformance", f"{__name__}.bench")
    from .conformance import ExporterConformance

    return ExporterConformance
