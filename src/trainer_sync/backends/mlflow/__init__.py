"""MLflow: tracking servers, databases and `mlruns/` folders.

`source` reads runs and `exporter` writes them, both through the interfaces in `store` and `extras`. `uri` picks the
implementation: `database/`, `folder/` or `server/`. `runs` and `tags` convert between MLflow's runs and ours, `assets/`
does so for images and tables, and `moving/` carries models, traces and the registry. A run's files are in `artifacts`
and `remote_artifacts`. Only `sdk` imports MLflow itself.
"""
