"""If the verdict is "Everything", all that was put into the source can be read from the destination.

What was put in is marked, and the marks are looked for in the stores' own files. Nothing here asks the ledger.
"""

from contextlib import closing, suppress
from dataclasses import replace

import pytest

import trainer_sync
from integration_tests.planted.trials import (
    DESTINATIONS,
    HARMLESS_OPTIONS,
    OPTIONS,
    SOURCES,
    Trial,
    assert_none,
    in_pairs,
    taken_by,
)
from tests.support import notes
from trainer_sync import UsageError, registry
from trainer_sync.api import VerifyOptions

SLOW = ("mlflow-server", "mlflow-database", "wandb-service")


def kinds(stores):
    return [pytest.param(kind, marks=pytest.mark.slow) if kind in SLOW else kind for kind in stores]


def says_everything(report):
    return bool(report.verdicts) and all(verdict.everything for verdict in report.verdicts)


def false_promises(trial, source, destination, options):
    """A complaint, if `verify --all` lets the source go although something of it is not in the destination."""
    report = trainer_sync.verify(source.spec, destination.spec, **taken_by(VerifyOptions, options) | {"all": True})
    lacking = source.contents() - destination.contents()
    if lacking and (says_everything(report) or report.ok):
        return [trial.complaint(f"Everything, without {trial.marks.explain(lacking)}")]
    return []


def with_each_plant(request, kind, *, is_our_copy=False):
    """One plant a trial, since one that is noticed would cover for one that is not."""
    for plant in SOURCES[kind].plants():
        trial = Trial(request, kind, plant, is_our_copy)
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
        options = trial.random.choice(in_pairs(HARMLESS_OPTIONS)) | {"all": True}
        trial.note(f"to {destination_kind}", options)

        if trial.random.random() < 0.5:
            trial.note("planted after a push")
            trainer_sync.push(source.spec, destination.spec, **options)
            source.plant(plant, run)
            yield from false_promises(trial, source, destination, options)
            trial.note("pushed again")
        else:
            source.plant(plant, run)
        trainer_sync.push(source.spec, destination.spec, **options)
        yield from false_promises(trial, source, destination, options)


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


@pytest.mark.slow
@pytest.mark.parametrize("kind", SOURCES)
def test_an_ordinary_source_gets_everything_in_every_destination(request, kind):
    for destination_kind in DESTINATIONS:
        is_the_one_server = kind == destination_kind and kind in ("mlflow-server", "wandb-service")
        if not is_the_one_server:
            assert_clean_source_gets_everything(request, kind, destination_kind)


@pytest.mark.parametrize("kind", kinds(SOURCES))
def test_whatever_is_planted_in_a_source_arrives_or_keeps_the_source(request, kind):
    assert_none(with_each_plant(request, kind))


@pytest.mark.slow
@pytest.mark.parametrize("kind", DESTINATIONS)
def test_whatever_is_planted_in_a_copy_of_ours_goes_onward_or_keeps_that_copy(request, kind):
    assert_none(with_each_plant(request, kind, is_our_copy=True))


@pytest.mark.slow
def test_no_pair_of_options_gets_everything_for_a_part(request):
    """The options go to the push, and then to `verify` too, or only those by which it finds the copy."""
    complaints = []
    for options in in_pairs(OPTIONS):
        trial = Trial(request, options)
        kind = trial.random.choice([kind for kind in SOURCES if kind != "mlflow-server"])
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
                complaints += false_promises(trial, source, destination, given)
    assert_none(complaints)


@pytest.mark.parametrize("kind", kinds(DESTINATIONS))
def test_a_copy_whose_file_was_overwritten_at_the_same_size_is_not_everything(request, kind):
    trial = Trial(request, kind)
    source, destination = trial.store("mlflow-folder", "source"), trial.store(kind, "destination")
    source.log_run("first")
    assert trainer_sync.push(source.spec, destination.spec, all=True).ok
    [copy] = destination.run_ids()
    destination.plant("file_of_the_same_size", copy)
    assert trial.marks.explain(source.contents() - destination.contents()) == ["a file"]
    assert false_promises(trial, source, destination, {}) == []


@pytest.mark.parametrize("kind", kinds(kind for kind in SOURCES if kind != "tree"))
def test_the_property_fails_for_a_source_that_lists_nothing_it_leaves_behind(request, monkeypatch, kind):
    with closing(registry.open_source(spec_of(request, kind))) as source:
        backend = type(source)
    listed = backend.assets
    monkeypatch.setattr(backend, "assets", lambda self, item: replace(listed(self, item), others=[]))
    monkeypatch.setattr(backend, "store_entries", lambda *_: [])
    assert any(with_each_plant(request, kind))


def spec_of(request, kind):
    store = Trial(request, kind).store(kind, "source")
    store.log_run("first")
    return f"trainer:{store.spec}" if kind == "trainer" else store.spec
