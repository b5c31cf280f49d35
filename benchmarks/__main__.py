"""Prints the table of docs/performance.md. All of it takes about 35 minutes on two cores."""

import argparse
import contextlib
import tempfile

from benchmarks.cases import CASES


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}; default: all")
chosen = [CASES[name] for name in parser.parse_args().cases or CASES]
print_row("Work / baseline", "Baseline", "trainer-sync", "Ratio", "Target")
print_row(*["---"] * 5)
for case in chosen:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for work, theirs, ours, target in case():
            ratio = theirs.seconds / ours.seconds
            costs = (
                f"{cost.seconds:,.{2 if cost.seconds < 10 else 0}f} s, {cost.megabytes:,.0f} MB"
                for cost in (theirs, ours)
            )
            verdict = "" if target is None else f"{target:.3g}x, {'met' if ratio >= target else '**missed**'}"
            print_row(work, *costs, f"{ratio:.3g}x", verdict)
