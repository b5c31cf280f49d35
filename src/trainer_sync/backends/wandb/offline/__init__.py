"""The SDK's `run-*` and `offline-run-*` folders, each with a `.wandb` file of records.

- `detect` recognises the folders. `source` and `exporter` are `wandb-offline:` as the engine sees it.
- `framing` splits a `.wandb` file into records, and joins records into one.
- `reader` finds the runs and reads their rows. `other_records` reads the rest, and names the fields that are unknown.
- `files` tells a run's files from litter and strays, and deletes a copy's files.
- `assets` reads a run's assets, and stages new ones.
- `index` lists a destination's runs. `write` makes the records of one write, and `growth` lets a folder take more.
- `mode` is the exporter that `--to wandb` uses while W&B is set to be offline.
"""
