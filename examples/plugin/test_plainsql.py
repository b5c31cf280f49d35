import pytest

from trainer_sync.testing import ExporterConformance


class TestPlainSql(ExporterConformance):
    @pytest.fixture
    def destination(self, tmp_path):
        return f"plainsql:{tmp_path / 'runs.db'}"
