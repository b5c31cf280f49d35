"""Pushes again and again, and each push gets SIGKILL after some writes. Run it with a source, a destination and counts.

A write is an SQL statement, which may be inside a transaction, a request, or a file. It prints how many were killed.
"""

import itertools
import os
import signal
import sys

import sqlalchemy

import trainer_sync
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.backends.mlflow.server.http import Connection


def push_until(count):
    writes, send, upload = itertools.count(1), Connection.send, MlflowExporter.upload_to_entity

    def wrote():
        if next(writes) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    def after_statement(connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            wrote()

    def mortal_send(self, method, endpoint, **options):
        reply = send(self, method, endpoint, **options)
        if method != "GET" and not any(word in endpoint for word in ("search", "Infos", "experiment-tag")):
            wrote()
        return reply

    def mortal_upload(*arguments):
        upload(*arguments)
        wrote()

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", after_statement)
    Connection.send, MlflowExporter.upload_to_entity = mortal_send, mortal_upload
    return trainer_sync.push(sys.argv[1], sys.argv[2])


killed = 0
for count in map(int, sys.argv[3:]):
    if not (child := os.fork()):  # which spares each push the imports
        os._exit(0 if push_until(count).ok else 1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    if not status:
        break
    killed += 1
print(killed)
