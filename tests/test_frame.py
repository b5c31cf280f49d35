"""Runs as a DataFrame."""

import pytest

from trainer_sync.model.values import typed


@pytest.mark.parametrize("value", [0, -3, 2**70, 0.1, 1.0, 5e-05, 1e16, -2.5, True, None, [1, "a"], {"r": 8}, 1e999])
def test_a_param_that_a_tracker_made_text_of_has_its_type_again(value):
    assert repr(typed(str(value))) == repr(value)


@pytest.mark.parametrize(
    "text", ["007", "3.10", "4.57.1", "123e456", "1_000", " 1", "+49", "none", "", "[a]", "\u0661"]
)
def test_text_that_only_looks_like_a_number_stays_text(text):
    assert typed(text) == text
