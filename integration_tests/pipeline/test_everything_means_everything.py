"""If the verdict is "Everything", all that was put into the source can be read from the destination.

What was put in is marked, and the marks are looked for in the stores' own files. Nothing here asks the ledger.
"""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace

import pytest

import trainer_sync
from integration_tests.planted.trials import (
    DESTINATIONS,
    HARMLESS_OPTIONS,
    OPTIONS,
    SLOW,
    SOURCES,
    Trial,
    assert_none,
    in_pairs,
    kinds,
    plants_of,
    some,
    taken_by,
    unknown_first,
)
from tests.support import notes
from trainer_sync import UsageError, registry

pytestmark = pytest.mark.slow


def says_everything(report):
    return bool(report.verdicts) and all(verdict.everything for verdict in report.verdicts)


def verify_all(source, destination, options):
    return trainer_sync.verify(source.spec, destination.spec, **taken_by("verify", options) | {"all": True})


def false_promises(trial, source, destination, report):
    """A complaint, if the report lets the source go although something of it is not in the destination."""
    if (says_everything(report) or report.ok) and (lacking := source.contents() - destination.contents()):
        return [trial.complaint(f"Everything, without {trial.marks.explain(lacking)}")]
    return []


def with_each_plant(request, kind, plants, *, is_our_copy=False):
    """One plant a trial, since one that is noticed would cover for one that is not. The first comes after a push."""
    for number, plant in enumerate(plants):
        trial = Trial(request, kind, plant, "in our copy" if is_our_copy else "in an original")
        source = trial.store(kind, "source")
        if is_our_copy:
            job = trial.store("trainer", "job")
            job.log_run("first")
            assert trainer_sync.push(job.spec, source.spec, all=True).ok
            [run] = source.run_ids()
        else:
            run = source.log_run("first")
        destination_kind = trial.other_destination(kind)
        destination = trial.store(destination_kind, "destination")
        options = trial.random.choice(harmless_pairs(kind)) | {"all": True}
        trial.note(f"to {destination_kind}", options)

        if number == 0 or trial.random.random() < 0.4:
            assert trainer_sync.push(source.spec, destination.spec, **options).ok, trial.complaint("the push failed")
            # Were the verdict never "Everything", no promise could be false.
            report = verify_all(source, destination, options)
            assert says_everything(report), trial.complaint([report.verdicts, notes(report)])
            trial.note("planted after a push")
            source.plant(plant, run)
            yield from false_promises(trial, source, destination, verify_all(source, destination, options))
            trial.note("pushed again")
        else:
            source.plant(plant, run)
        trainer_sync.push(source.spec, destination.spec, **options)
        yield from false_promises(trial, source, destination, verify_all(source, destination, options))


def harmless_pairs(kind):
    """Only a Trainer's run has the Trainer's names."""
    return [pair for pair in in_pairs(HARMLESS_OPTIONS) if kind == "trainer" or "keys" not in pair]


def assert_clean_source_gets_everything(request, kind, destination_kind):
    trial = Trial(request, kind, destination_kind)
    source, destination = trial.store(kind, "source"), trial.store(destination_kind, "destination")
    source.log_run("first")
    assert trainer_sync.push(source.spec, destination.spec, all=True).ok
    report = trainer_sync.verify(source.spec, destination.spec, all=True)
    assert (says_everything(report), report.ok) == (True, True), trial.complaint([report.verdicts, notes(report)])
    assert source.contents()
    assert trial.marks.explain(source.contents() - destination.contents()) == [], destination_kind


@pytest.mark.parametrize("kind", kinds(SOURCES))
def test_an_ordinary_source_gets_everything_in_the_archive(request, kind):
    assert_clean_source_gets_everything(request, kind, "parquet")


@pytest.mark.parametrize("destination_kind", DESTINATIONS)
def test_every_destination_gets_everything_from_ordinary_sources(request, destination_kind):
    for kind in some([kind for kind in SOURCES if kind != destination_kind], 3, destination_kind):
        assert_clean_source_gets_everything(request, kind, destination_kind)


@pytest.mark.parametrize("kind", kinds(SOURCES))
def test_whatever_is_planted_in_a_source_arrives_or_keeps_the_source(request, kind):
    assert_none(with_each_plant(request, kind, plants_of(kind)))


def test_a_run_that_was_renamed_after_its_push_keeps_the_source(request):
    assert_none(with_each_plant(request, "mlflow-folder", ["name"]))


def test_text_that_was_logged_to_a_copy_of_ours_goes_onward_beside_our_own(request):
    assert_none(with_each_plant(request, "trackio", ["text"], is_our_copy=True))


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_whatever_is_planted_in_a_copy_of_ours_goes_onward_or_keeps_that_copy(request, kind):
    assert_none(with_each_plant(request, kind, some(SOURCES[kind].plants(), 3, kind), is_our_copy=True))


def test_no_pair_of_options_gets_everything_for_a_part(request):
    """The options go to the push, and then to `verify` too, or only those by which it finds the copy."""
    complaints, verdicts = [], Counter()
    for options in in_pairs(OPTIONS):
        trial = Trial(request, options)
        kind = trial.random.choice([kind for kind in SOURCES if kind not in SLOW])
        destination_kind = trial.other_destination(kind)
        trial.note(kind, f"to {destination_kind}")
        source, destination = trial.store(kind, "source"), trial.store(destination_kind, "destination")
        source.log_run("first")
        source.log_run("second")
        if not options.keys() & {"files", "carry", "step_key"}:
            options |= {"all": True}
        try:
            trainer_sync.push(source.spec, destination.spec, **options)
        except UsageError:
            assert destination.contents() == set(), trial.complaint("refused after a write")
            continue
        for given in (options, {name: options[name] for name in options.keys() & {"keys", "rename"}}):
            with suppress(UsageError):
                report = verify_all(source, destination, given)
                complaints += false_promises(trial, source, destination, report)
                verdicts[says_everything(report)] += 1
    assert_none(complaints)
    assert min(verdicts[True], verdicts[False]) >= 10, verdicts


@pytest.mark.parametrize("kind", kinds(DESTINATIONS))
def test_a_copy_whose_file_was_overwritten_at_the_same_size_is_not_everything(request, kind):
    trial = Trial(request, kind)
    source, destination = trial.store("mlflow-folder", "source"), trial.store(kind, "destination")
    source.log_run("first")
    assert trainer_sync.push(source.spec, destination.spec, all=True).ok
    [copy] = destination.run_ids()
    destination.plant("file_of_the_same_size", copy)
    assert trial.marks.explain(source.contents() - destination.contents()) == ["a file"]
    assert false_promises(trial, source, destination, verify_all(source, destination, {})) == []


@pytest.mark.parametrize("kind", kinds(kind for kind in SOURCES if kind != "tree"))
def test_the_property_fails_for_a_source_that_lists_nothing_it_leaves_behind(request, monkeypatch, kind):
    with closing(registry.open_source(spec_of(request, kind))) as source:
        backend = type(source)
    listed = backend.assets
    monkeypatch.setattr(backend, "assets", lambda self, item: replace(listed(self, item), others=[]))
    monkeypatch.setattr(backend, "store_entries", lambda *_: [])
    assert any(with_each_plant(request, kind, unknown_first(kind)))


def spec_of(request, kind):
    store = Trial(request, kind).store(kind, "source")
    store.log_run("first")
    return f"trainer:{store.spec}" if kind == "trainer" else store.spec
