"""Hugging Face Trainer folders.

To follow a point from `trainer_state.json` to a `Run`, read:

- `source`: what the engine calls. `discover` finds run folders, and `read` turns each into runs.
- `detect`, `layout`: which folders are runs or checkpoints, and which files belong to each.
- `state`, `log_history`: one state file, and its rows as the arrays of a `History`.
- `lineages`: sorts the states of a folder and of its checkpoints into distinct histories.
- `runs`: makes a `Run` of each history, with the help of the next group.

What a state lacks:

- `clock`, `event_files`: wall times.
- `sidefiles`, `pickles`, `jsonfile`: params.
- `results`, `ending`: final scores, and whether the job ended after its last state.
- `logs`, `outside_logs`: logs with further points, inside and outside the folder.
- `assets`, `ledger`: tables and images, and what no push carries.

`glance` looks at a state without parsing it. `before_state` is for a folder that has no state, and `live` for a
Trainer in this process.
"""
