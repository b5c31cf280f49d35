"""MLflow: tracking servers, databases and `mlruns/` folders."""
