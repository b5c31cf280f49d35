import pytest

from trainer_sync.testing import ExporterConformance


class TestBuiltIn(ExporterConformance):
    @pytest.fixture(
        params=[
            *("tensorboard", "sqlite", "mlruns", "server", "wandb", "wandb-offline", "parquet"),
            *(pytest.param(kind, marks=pytest.mark.heavy) for kind in ("postgres", "mysql")),
        ]
    )
    def destination(self, request, new_tracker):
        if request.param == "wandb":  # a copy is read for as long as its count of rows lags
            request.getfixturevalue("standin").lag["counts"] = 0
        return new_tracker(request.param, shared=True).to
