"""Moves what a store holds apart from its runs: logged models, the registry, traces and evaluation datasets."""
