"""What a command does with one run, as plain functions over the stages. Start with `push.py`."""
