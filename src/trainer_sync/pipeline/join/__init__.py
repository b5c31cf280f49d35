"""Stage 2: finds the tasks that are parts of one run, and attaches them to that run's task.

To decide, it reads runs and compares them with the rules of `assemble`, so it imports from those later stages.
Each module has one joiner. In the order in which they run:

- `logs`: logs that lie outside their run's folder.
- `records`: the state, event files, logs and trackers' runs that one job has left in a tree.
- `folders`: the folders that one job was resumed through.
- `fragments`: with `--join`, the runs that a job began each time that it was resumed.
- `scores`: files of benchmark results.
"""
