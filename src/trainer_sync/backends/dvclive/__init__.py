"""DVCLive's folders, as a source.

`detect` recognises a folder, and `source` lists them. `curves` reads the table of each metric, `trainer_steps` finds
the true steps where the Trainer's callback wrote them, and `runs` makes the run.
"""
