"""The engine. It knows no tracker, and is seven stages with plain data between them:

    discover -> read -> assemble -> match -> plan -> apply -> report
      Task      Run    SourceRun    Match    Plan    Result    Report

`verify`, `remove` and `--replace` also take the difference of two ledgers. `commands/` takes a run through all this:
start with `commands/load.py`, and go on with `commands/push.py`.
"""
