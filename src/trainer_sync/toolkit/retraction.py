"""For exporters that take points back record by record."""

import numpy as np

from ..model import History


def names_by_time(points: History) -> dict[int, frozenset[str]]:
    """The metrics that have a point at each time. Times with the same metrics share one set."""
    times, places = np.unique(points.times_ms, return_inverse=True)
    # Each link adds one name to an earlier link. Link 0 has none.
    links = [(0, "")]
    last_link = np.zeros(len(times), np.int64)
    for name, (rows, _) in points.series.items():
        earlier, which = np.unique(last_link[places[rows]], return_inverse=True)
        last_link[places[rows]] = len(links) + which
        links += [(link, name) for link in earlier.tolist()]
    sets = {}
    for last in np.unique(last_link).tolist():
        link = last
        names = []
        while link:
            link, name = links[link]
            names.append(name)
        sets[last] = frozenset(names)
    return {time: sets[link] for time, link in zip(times.tolist(), last_link.tolist(), strict=True)}
