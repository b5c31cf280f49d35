"""trainer-sync against the scripts that people write. Run `python -m benchmarks --help`."""
