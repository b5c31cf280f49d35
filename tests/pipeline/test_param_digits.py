"""A param that has passed through W&B's config is compared no more finely than W&B keeps it, and no more loosely."""

import pytest

from trainer_sync.pipeline.match.params import compare_params

DRIFTED = [(0.30000000000000004, 0.3), (1e-30, 9.999999999999999e-31), (123456.78901234567, 123456.78901234569)]
SHAPES = [lambda x: x, lambda x: [1.0, x], lambda x: {"a": [{"b": x}]}]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kept_as", [lambda value: value, str])
@pytest.mark.parametrize(("ours", "theirs"), DRIFTED)
def test_a_last_digit_is_no_change_at_any_depth_or_as_text(ours, theirs, shape, kept_as):
    assert compare_params({"p": shape(ours)}, {"p": kept_as(shape(theirs))}) == ({}, [])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("v1.10", "v1.1"), (2**62, 2**62 + 1), (str(2**62), str(2**62 + 1)), (0.3, 0.3000000000001), ([1, 2], [1, 2, 3])],
)
def test_anything_more_is_a_change(ours, theirs):
    assert compare_params({"p": ours}, {"p": theirs}) == ({}, ["p"])
