"""Says why `--where`, `--status` and `--since` have chosen no run."""

import re
from dataclasses import dataclass, field
from datetime import datetime

from ...errors import suggestion
from ...model import Manifest, Run, counted, listed
from ...options import Options
from ..assemble.filters import Condition, last_activity_ms, params_and_tags


@dataclass
class NoMatchHint:
    """What the runs that were not chosen have, to tell a mistyped key from a condition that no run meets."""

    wanted: list[Condition]
    labels: set[tuple[str, int]] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    values: dict[str, dict[str, None]] = field(default_factory=dict)
    statuses: set[str] = field(default_factory=set)
    last_ms: int = 0

    def add(self, run: Run, label: str, position: int) -> None:
        self.labels.add((label, position))
        self.statuses.add(run.status)
        self.last_ms = max(self.last_ms, last_activity_ms(run))
        values = params_and_tags(run) if self.wanted else {}
        self.keys.update(values)
        for condition in self.wanted:
            if condition.key in values:
                self.values.setdefault(condition.key, {})[str(values[condition.key])] = None

    def add_unread(self, copy: Manifest, label: str) -> None:
        assert copy.stamp
        self.labels.add((label, 0))
        self.statuses.add(copy.status)
        self.last_ms = max(self.last_ms, copy.stamp.active_ms)

    def is_quiet(self, options: Options) -> bool:
        """Whether there are runs, and `--since` may be all that has left them out. That is no mistake."""
        return bool(options.since and self.labels) and all(condition.key in self.keys for condition in self.wanted)

    def why(self, options: Options) -> str:
        """For a command that has chosen no run at all."""
        if not (self.labels and options.is_choosing):
            if options.is_choosing and not options.match:
                return "No run is chosen. `trainer-sync show SOURCE` lists the runs."
            return "No run matches. `trainer-sync show SOURCE` lists the names that --match is compared with."
        if unknown_keys := [condition.key for condition in self.wanted if condition.key not in self.keys]:
            key = unknown_keys[0]
            bare = (name for name in self.keys if not name.startswith(("params.", "tags.")))
            hint = suggestion(re.sub(r"^(params|tags)\.", "", key), bare)
            return f"No run has the param or tag {key}.{hint or ' `trainer-sync show SOURCE --json` lists them.'}"
        facts = [f"{key} is {listed(seen)}" for key, seen in self.values.items()]
        if options.status:
            facts.append(f"the status is {listed(sorted(self.statuses))}")
        if options.since:
            facts.append(f"the last activity was at {datetime.fromtimestamp(min(self.last_ms / 1000, 1e11)):%F %R}")
        return f"No run is chosen. In the {counted(len(self.labels), 'run')} found, {'; '.join(facts)}."
