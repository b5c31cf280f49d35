"""Benchmark results: lm-eval's and lighteval's files, and tables of steps and scores.

`detect` recognises the files. `harnesses` reads those of the two tools, and `table` reads CSV. `models` works out which
training and step the scores are of, and `source` hands them to the engine.
"""
