"""Benchmark results: lm-eval's and lighteval's files, and tables of steps and scores."""
