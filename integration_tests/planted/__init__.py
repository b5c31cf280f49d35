"""Stores into which tests plant marked values, to look for them afterwards without trainer-sync's help."""
