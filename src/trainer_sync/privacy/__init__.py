"""Keeps credentials out of destinations, reports and logs. docs/reference/secrets.md has the rule in prose.

`kinds` says how strictly a text is searched, and `names` whether a name or a value looks like a credential's.
There are four kinds of evidence: a token's `shapes`, a place among `logins`, `assignments` to a telling name, and the
credentials in this process's `environment`. Each scans with `search`, and `text.secrets_in` puts them together.
`values` masks params and tags. `files` masks a file, by `blocks` and by a table's `columns`, and has `binaries` search
those that cannot be edited. `trust` records which settings files the user has allowed.
"""

from .environment import reread_credentials
from .kinds import HeldBack, Kind
from .text import printable, scrub, scrub_name, scrub_url
from .values import hides_more, mask, mask_logged, mask_traced, mask_value, same_but_for_masks, shows_a_secret

__all__ = [
    "HeldBack",
    "Kind",
    "hides_more",
    "mask",
    "mask_logged",
    "mask_traced",
    "mask_value",
    "printable",
    "reread_credentials",
    "same_but_for_masks",
    "scrub",
    "scrub_name",
    "scrub_url",
    "shows_a_secret",
]
