"""How benchmark results are recognised: by their first bytes, whatever they are called."""

import re

from ...contract import Detector
from ...errors import PermanentError
from ...patterns import lazy_pattern
from ...storage import Listing, Place, as_text
from ...storage.base import Stat

TABLES = (".csv", ".tsv")
DATE = re.compile(r"(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d(?:\.\d+)?)\.json$")
"""As both tools end a file's name: the local time at which they wrote it."""
_HEAD_BYTES = 2**12
_TABLE_HEAD_BYTES = 2**15
"""A header with a column for each subtask is long."""
_ONE_OBJECT = lazy_pattern(r'\s*\{\s*"(?!step|log_history|best_|epoch|global_step)')
"""Not a state or a row of a log, which may quote results."""
_RESULTS = lazy_pattern(r'"results"\s*:\s*\{\s*"[^"]+"\s*:\s*\{')
_LM_EVAL_KEYS = lazy_pattern(r'"alias"\s*:|"[\w@-]+,[\w@-]+"\s*:|_stderr"\s*:|"versions"\s*:|"word_perplexity"\s*:')
_LIKELY = lazy_pattern(r"result|eval|score|bench|step|checkpoint", re.IGNORECASE)
_NEVER = lazy_pattern(
    r"^\.|(config|state|tokenizer|tokens|_map|vocab|index|metadata|summary|^all_results|^train_results)\.json$"
)
_MOST_MISSES = {True: 100, False: 10}
"""By whether their names are likely ones. A folder with this many other files and no results is a data set."""
_seen: dict[str, tuple[Stat, bool]] = {}
"""A watch asks at every poll, so a file is looked into again only when it has changed."""


def _begins_like_results(file: Place) -> bool:
    if file.name.lower().endswith(TABLES):
        from .table import Layout

        return Layout.of(as_text(file.read_range(0, _TABLE_HEAD_BYTES)), file.name) is not None
    head = file.read_range(0, _HEAD_BYTES)
    text = as_text(head)
    if '"config_general"' in text or ('"bootstrap_iters"' in text and '"model_args"' in text):
        return bool(_ONE_OBJECT.match(text))
    if _RESULTS.search(text) and _LM_EVAL_KEYS.search(text):
        return bool(_ONE_OBJECT.match(text))
    # Too little of it is written to tell, but it has the tools' name.
    is_cut = len(head) < _HEAD_BYTES and (not text or text.count("{") > text.count("}"))
    return is_cut and file.name.startswith("results_") and bool(DATE.search(file.name))


def has_results(file: Place) -> bool:
    if not file.name.lower().endswith((".json", *TABLES)):
        return False
    try:
        key = str(file.local or file.resolved)
        stat = file.stat()
        if key not in _seen or _seen[key][0] != stat:
            _seen[key] = stat, _begins_like_results(file)
    except (OSError, PermanentError):
        return False
    return _seen[key][1]


class BenchmarkDetector(Detector):
    priority = 80
    searches_trees = False

    def reads(self, file: Place) -> bool:
        return has_results(file)

    def found_in(self, listing: Listing) -> list[Place]:
        files: list[Place] = []
        misses = {True: 0, False: 0}
        for name, file in listing.files.items():
            if not name.lower().endswith((".json", *TABLES)) or _NEVER.search(name):
                continue
            is_likely = bool(_LIKELY.search(name))
            if misses[is_likely] >= _MOST_MISSES[is_likely]:
                continue
            if has_results(file):
                files.append(file)
                misses = {True: 0, False: 0}
            else:
                misses[is_likely] += 1
        # Jupyter keeps older versions of the files that it has opened.
        return [] if files and files[0].parent.name == ".ipynb_checkpoints" else files
