"""The engine. It knows no tracker, and is a series of stages with plain data between them:

    discover -> join -> read -> assemble -> match -> plan -> apply -> report
      Task      Task    Run    SourceRun    Match    Plan    Result    Report

`verify`, `remove` and `--replace` also take the difference of two ledgers. `commands/` takes a run through all this:
start with `commands/load.py`, and go on with `commands/push.py`.
"""
