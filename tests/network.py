"""A tracker that several machines share, and whose replies may be lost or late."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

from trainer_sync.contract import History, TemporaryError
from trainer_sync.testing import MemoryExporter, MemoryTracker, RetractingExporter


class Server:
    def __init__(self, *, retracts=False, **limits):
        self.tracker, self.limits, self.retracts = MemoryTracker(), limits, retracts
        self.locks = defaultdict(threading.Lock)
        self.before_call = {}
        """What happens just before the nth request."""
        self.requests = 0
        self.late, self.delay = [], None
        self.blocked = threading.Event()

    def machine(self, name="first"):
        return lambda: (RetractingClient if self.retracts else Client)(self, name)

    def at(self, requests, event):
        self.before_call[self.requests + requests] = event

    def time_out(self, after, delay):
        """The first write after so many requests gets a 504, and is committed `delay` requests later."""
        self.at(after, lambda: setattr(self, "delay", delay))

    def commit_late_writes(self):
        while self.late:
            self.late.pop(0)()

    def calm_down(self):
        self.commit_late_writes()
        self.before_call, self.delay = {}, None
        self.tracker.heal()


class Client(MemoryExporter):
    def __init__(self, server, machine):
        super().__init__(server.tracker)
        self.server, self.machine = server, machine
        self.limits = replace(self.limits, **server.limits)

    @property
    def address(self):
        """Lock files are named for it, so two machines share none."""
        return f"{self.location}@{self.machine}"

    def request(self, write=None):
        server = self.server
        server.requests += 1
        server.before_call.pop(server.requests - 1, lambda: None)()
        if write and server.delay is not None:
            server.at(server.delay, server.commit_late_writes)
            server.late.append(write)
            server.delay = None
            raise TemporaryError("504")
        return write and write()

    @contextmanager
    def lock(self, wanted, holder):
        self.request()
        lock = self.server.locks[wanted.fingerprint]
        if lock.locked():
            self.server.blocked.set()
        with lock:
            yield None

    def lookup(self, wanted):
        return self.find(wanted.project)

    def find(self, project):
        self.request()
        return super().find(project)

    def read(self, run_id):
        self.request()
        return super().read(run_id)

    def append(self, run_id, history):
        def commit():
            # As MLflow does, it drops a point only if the time is the same too.
            held = {
                (*record[:2], *point) for record in self.tracker.runs[run_id].records for point in record.values.items()
            }
            new = (
                record._replace(values={k: v for k, v in record.values.items() if (*record[:2], k, v) not in held})
                for record in history
            )
            MemoryExporter.append(self, run_id, History.from_records(new))

        self.request(commit)

    def update(self, run_id, run, manifest):
        self.request(lambda: MemoryExporter.update(self, run_id, run, manifest))


class RetractingClient(Client, RetractingExporter):
    def retract(self, run_id, points):
        """A metric at a time, as in a folder of files, so that a kill may come between two."""
        for name in points.names:
            self.request()
            super().retract(run_id, points.pick({name: None}))
