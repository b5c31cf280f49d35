"""MLflow: tracking servers, databases and `mlruns/` folders.

- `source` reads runs and `exporter` writes them. `runs` and `tags` convert between MLflow's runs and ours, and
  `assets/` does so for images and tables.
- Both go through three interfaces: `store` for runs, `extras` for a glance at what lies beside them, and `ledger` for
  all the rest. `database/`, `folder/` and `server/` each have three modules of those names, and `uri` picks one.
- `moving/` copies models, traces and the registry in full. Only these are what the engine calls entities.
- A run's files are in `artifacts` and `remote_artifacts`. `limits` says what a store cannot hold.
- `stamps` shows that a source run is unchanged, and `tally` that a copy is.
- Only `sdk` imports MLflow itself.
"""
