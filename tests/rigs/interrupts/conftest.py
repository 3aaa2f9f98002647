import pytest

from ..bench import Bench
from .scenarios import audit_saved


class _Bench(Bench):
    def audit(self, expected=None):
        """Audit the undisturbed run, in which a scenario may have saved a checkpoint too."""
        return self.server.run(audit_saved, self.scenario, self.folder, [], expected is not None)


@pytest.fixture
def bench(bench_of, scenario):
    return bench_of(scenario, _Bench)
