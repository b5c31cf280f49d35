"""Keeps credentials out of destinations, reports and logs. docs/secrets.md has the rule in prose."""

from .environment import reread_credentials
from .kinds import HeldBack, Kind
from .text import printable, scrub, scrub_name, scrub_url
from .values import hides_more, mask, mask_logged, mask_value, same_but_for_masks, shows_a_secret

__all__ = [
    "HeldBack",
    "Kind",
    "hides_more",
    "mask",
    "mask_logged",
    "mask_value",
    "printable",
    "reread_credentials",
    "same_but_for_masks",
    "scrub",
    "scrub_name",
    "scrub_url",
    "shows_a_secret",
]
