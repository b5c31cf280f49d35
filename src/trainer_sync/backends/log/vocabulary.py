"""The words by which logs name their counters, their splits and their results."""

import re
from functools import lru_cache

from ...patterns import lazy_pattern

_WORD = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLITS = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "vali", "vld", "dev"), "eval"),
    **dict.fromkeys(("eval", "evaluation", "evaluate", "evaluating"), "eval"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
}
EPOCH_WORDS = r"epochs?|epoch[_ ](?:num|no|id|idx|index)|ep|epo|episodes?|round|época|époque|epoche|эпоха|轮次"
STEP_WORDS = (
    r"global[_ ]?(?:steps?|iter(?:ation)?s?)|num_updates|g_?step",
    r"steps?|iter(?:ation)?s?|itr|it|(?:step|iter)[_ ]?(?:num|no|id|idx)",
    r"updates?|(?:total[_ ]?)?time[_ ]?steps?|total[_ ](?:steps|iters)",
    r"(?:mini-?)?batch(?:es)?(?:[_ ]?(?:num|no|id|idx|index))?",
)
"""The first counts the whole training. Where a row has several, the earlier is its step."""
_ANY_STEP = lazy_pattern("|".join(f"({words})" for words in STEP_WORDS), re.IGNORECASE)
_LONG_RESULTS = r"reward|perplexity|accuracy|learning.rate"
_SHORT_RESULTS = (
    r"acc|lr|ppl|xent|nll|bpb|bpc|bpd|elbo|r?mse|mae|psnr|ssim|m?iou|dice|bleu|rouge|wer|cer|auc|auroc|f1|top.?[15]"
    r"|prec@|(?-i:m?AP)|ep_rew|episod(?:e|ic)_return"
)
RESULT = lazy_pattern(
    rf"loss(?!less|y|ar)|{_LONG_RESULTS}|(?<![a-z])(?:{_SHORT_RESULTS}|(?-i:AR(?=@)))(?![a-z])", re.IGNORECASE
)
"""A name that only a training has."""
RESULT_IN_TEXT = rf"(?i:loss|{_LONG_RESULTS}|AR@|(?:^|[^a-z])(?:{_SHORT_RESULTS.replace('_', '.')})(?:[^a-z]|$))"
"""For RE2, which has no look-arounds. It finds at least every text that has such a name."""
_OTHER_LOSS = lazy_pattern(
    r"(packet|frame|path|signal|weight|data|stop|heat|power|net|insertion|return).loss|profit|(?<![a-z])(wins?|pnl|draws)\b",
    re.IGNORECASE,
)
_SCHEDULE = lazy_pattern(r"(?<![a-z])(lr|learning.rate)(?![a-z])", re.IGNORECASE)


@lru_cache(maxsize=4096)
def split_of(text: str) -> str:
    """`train`, `eval` or `test`, by the last word that says so; else empty."""
    words = [word.lower() for word in _WORD.findall(text)]
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), "")


def is_split(word: str) -> bool:
    return word.lower() in _SPLITS


def is_evaluation(text: str) -> bool:
    return split_of(text) in ("eval", "test")


def is_schedule(name: str) -> bool:
    return bool(_SCHEDULE.search(name))


def has_training_metric(names: list[str]) -> bool:
    """Whether a name is one that only a training has. Networks, games and markets have losses too."""
    results = [name for name in names if RESULT.search(name)]
    if any(_OTHER_LOSS.search(name) for name in names):
        results = [name for name in results if "loss" not in name.lower() or split_of(name)]
    return bool(results)


def step_word_rank(word: str) -> int:
    """How well a counter's word speaks for the step: 0 is best."""
    match = _ANY_STEP.fullmatch(word)
    return match.lastindex - 1 if match and match.lastindex else len(STEP_WORDS)


def is_global(word: str) -> bool:
    return step_word_rank(word) == 0


def counts_batches(word: str) -> bool:
    """Whether the counter starts again in each epoch, as one called `batch` or one without a name does."""
    return step_word_rank(word) >= len(STEP_WORDS) - 1
