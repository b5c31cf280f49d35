"""Stage 5: finds the held run that is this job, if any, and what that run lacks. It reads the destination.

`catalog` lists the candidates, and `matcher` picks one. For that, `diff` and `params` compare two runs, and `rules`
says whether they are one job. `revision` finds the points that a copy has to give back, and `rereading` recognises
a copy of a log that is now read otherwise. `contents` chooses the files and assets to send, with the help of `forms`.

For runs that a job's own logger wrote, `live_search` finds them, `live_names` pairs their metrics, and `live` judges.
"""

from .matcher import Match, Matcher, Owner

__all__ = ["Match", "Matcher", "Owner"]
