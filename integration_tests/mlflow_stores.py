"""The commands that move a whole MLflow store, and a client to look at it with."""

from pathlib import Path

from mlflow import MlflowClient

import trainer_sync


def client_of(uri):
    uri = uri.removeprefix("mlflow:").replace("sqlite:///", f"sqlite:///{Path.cwd()}/")
    return MlflowClient(uri, uri)


def said(report):
    return [text for entry in report.entities for text in entry.notes + entry.errors] + [it.error for it in report.runs]


def pushed(source, to, **options):
    report = trainer_sync.push(source, to, **options)
    assert report.ok, said(report)
    return report


def is_everything(source, to):
    report = trainer_sync.verify(source, to, all=True)
    assert (report.verdicts[0].missing, report.ok) == ({}, True), said(report)
    return report.verdicts[0].everything
