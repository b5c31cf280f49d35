import pytest

from trainer_sync.testing import ExporterConformance


class TestBuiltIn(ExporterConformance):
    @pytest.fixture(
        params=[
            *("tensorboard", "sqlite", "mlruns", "server", "wandb", "wandb-offline", "parquet"),
            pytest.param("postgres", marks=pytest.mark.heavy),
        ]
    )
    def destination(self, request, new_tracker):
        return new_tracker(request.param).to
