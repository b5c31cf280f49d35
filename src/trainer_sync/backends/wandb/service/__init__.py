"""The W&B service, spoken to over HTTP without the SDK.

- `source` and `exporter` are `wandb:` as the engine sees it.
- `session` (TLS and proxies), `connection` (login, retries and failures) and `client` (the requests) build on one
  another.
- `reader` reads a run, and `project` what a project has besides runs.
- `write` is one write to a copy, under a `lease` and with a `heartbeat`. `completion` adds points to a live run.
- `ingestion` deals with the delay between the service accepting data and showing it.
- `assets` reads and writes a run's assets, through `asset_queries` and `multipart`.
"""
