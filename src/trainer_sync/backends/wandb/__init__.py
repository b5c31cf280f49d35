"""Weights & Biases, which has two stores: `service/` is the server, and `offline/` the SDK's run folders.

What the stores share, in reading order:

- `runs` turns a W&B run into a `Run`, with `naming` for each key's name and axis, and `summary_file` for the values
  that only `wandb-summary.json` has. `provenance` makes tags, and `details` files, of a run's environment.
- `layout` says how a copy is stored in W&B, and `values` keeps its numbers exact.
- `summaries` and `additions` find what people have changed in a copy or added to it.
- `assets/` reads and writes media, tables, system metrics, console output and artifacts.
- `login` chooses the server and the key. `sdk` and `sdk_settings` hold every call into the W&B SDK.
"""
