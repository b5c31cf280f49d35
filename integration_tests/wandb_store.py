"""A run as the W&B stand-in keeps it."""

import json
import math
import time

ENTITY = "me"
HISTORY, SUMMARY = "wandb-history.jsonl", "wandb-summary.json"
EVENTS, CONSOLE = "wandb-events.jsonl", "output.log"


class Refusal(Exception):
    def __init__(self, status, message, headers=()):
        super().__init__(message)
        self.status, self.headers = status, dict(headers)


def sampled(rows, samples):
    return [rows[i * len(rows) // samples] for i in range(samples)] if len(rows) > samples else rows


def _reparsed(text):
    """A number as a fast JSON parser reads it: its digits as a whole number, rounded, then scaled by a power of ten."""
    mantissa, _, exponent = text.lower().partition("e")
    whole, _, fraction = mantissa.partition(".")
    power = int(exponent or 0) - len(fraction)
    if abs(power) > 308:
        return float(text)
    digits = float(int(whole + fraction))
    return digits * 10.0**power if power >= 0 else digits / 10.0**-power


def drifted(text):
    """A config or summary as it comes back.

    Some long numbers have another last digit (wandb/wandb#7062). JSON has no NaN, so that is text.
    """
    return json.dumps(json.loads(text, parse_float=_reparsed, parse_constant=str))


class Run:
    def __init__(self, entity, project, name):
        self.entity, self.project, self.name = entity, project, name
        self.path = f"{entity}/{project}/{name}"
        self.fields = {}  # latest non-null UpsertBucket variables
        self.streams = {HISTORY: [], EVENTS: [], CONSOLE: []}
        self._summary = "{}"
        self.stale = {"counts": [], "summary": []}  # the first of each is what the service still shows
        self.writes = []  # (offset, line count) of each history upload
        self.files = {}
        self.parquet = []  # names in self.files to offer as history exports
        self.live_from = 0  # first _step not covered by those exports; only the rows from there on are in the pages
        self.state, self.exit_code = "running", None
        self.created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self.heartbeat = self.created
        self.listed_at = -math.inf
        self.unregistered = set()  # files that have arrived, and of which the service has not heard yet
        self._rows = None

    @property
    def summary(self):
        return self._summary

    @summary.setter
    def summary(self, text):
        self._summary, self.stale["summary"] = text, []

    def counts(self):
        lines = self.streams[HISTORY]
        last = json.loads(lines[-1] or "{}").get("_step", -1) if lines else -1
        return {"historyLineCount": len(lines), "historyKeys": {"lastStep": last, "keys": {}}}

    def write_uncounted(self, name, offset, lines):
        """As `write`, but the counts or the summary stay as they were until the function that it returns is called."""
        kind = "summary" if name == SUMMARY else "counts"
        views = self.stale[kind]
        views.append(self.summary if name == SUMMARY else self.counts())
        self.write(name, offset, lines)
        self.stale[kind] = views
        return lambda: views.pop(0)

    def write(self, name, offset, lines):
        if name == SUMMARY:
            self.summary = lines[-1]
            return
        self.stale["counts"] = []
        stored = self.streams.setdefault(name, [])
        stored.extend([None] * (offset - len(stored)))
        stored[offset : offset + len(lines)] = lines
        if name == HISTORY:
            self.writes.append((offset, len(lines)))
            self._rows = None

    def rows(self):
        if self._rows is None:
            self._rows = [json.loads(x) for x in self.streams[HISTORY] if x]
        return self._rows

    def config(self):
        return json.loads(drifted(self.fields.get("config", "{}")))

    def node(self):
        """Every field that any supported query selects from a run."""
        get, lines = self.fields.get, self.streams[HISTORY]
        internal = self.config().get("_wandb", {}).get("value", {})
        owner = {"id": self.entity, "name": self.entity}
        return {
            "id": self.path,
            "name": self.name,
            "projectId": "1",
            "displayName": get("displayName", self.name),
            "state": self.state,
            "config": drifted(get("config", "{}")),
            "summaryMetrics": drifted(next(iter(self.stale["summary"]), self.summary)),
            "tags": get("tags", []),
            "notes": get("notes"),
            "description": None,
            "group": get("groupName"),
            "jobType": get("jobType"),
            "commit": get("commit"),
            "sweepName": get("sweep"),
            "readOnly": False,
            "createdAt": self.created,
            "heartbeatAt": self.heartbeat,
            "stopped": False,
            "systemMetrics": drifted((self.streams[EVENTS] or ["{}"])[-1]),
            "user": {"name": ENTITY, "username": ENTITY},
            "project": {"id": "1", "name": self.project, "entity": owner},
            **next(iter(self.stale["counts"]), self.counts()),
            "eventsLineCount": len(self.streams[EVENTS]),
            "logLineCount": len(self.streams[CONSOLE]),
            "historyTail": json.dumps(lines[-1:]),
            "eventsTail": json.dumps(self.streams[EVENTS][-1:]),
            # The SDK resumes only a run whose config holds its telemetry key.
            "wandbConfig": json.dumps({k: v for k, v in internal.items() if k == "t"}),
        }

    def select(self, low, high, samples, keys=None):
        rows = [r for r in self.rows() if max(low, self.live_from) <= r.get("_step", 0) < high]
        if keys:
            rows = [{k: r[k] for k in keys} for r in rows if all(k in r for k in keys)]
        return sampled(rows, samples)

    def console(self):
        """The SDK sends a line as `[ERROR ]TIME TEXT`, or as JSON."""
        nodes = []
        for number, line in enumerate(filter(None, self.streams[CONSOLE])):
            if line.startswith("{"):
                fields = json.loads(line)
                level, stamp, text = fields.get("level", ""), fields["ts"], fields["content"]
            else:
                level, (stamp, _, text) = (
                    "error" * line.startswith("ERROR "),
                    line.removeprefix("ERROR ").partition(" "),
                )
            nodes.append({"number": number, "timestamp": stamp, "level": level or "info", "label": "", "line": text})
        return nodes
