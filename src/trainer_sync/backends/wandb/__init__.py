"""Weights & Biases: the service, and its local run folders."""
