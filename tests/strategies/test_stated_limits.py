"""An app's log says in which weaker modes it runs."""

import numpy as np
import pytest
from support_apps import adding, app_of, record

from fedguild.privacy import Privacy
from fedguild.runtime import LocalGrid, Policy, simulate_homes
from fedguild.strategies import SecureFedAvg


@pytest.mark.parametrize("guarded", [True, False])
def test_a_run_without_privacy_or_homes_says_so(tmp_path, caplog, guarded):
    homes = simulate_homes(tmp_path, [Policy(name) for name in "abc"]) if guarded else None
    grid = LocalGrid(app_of(adding([1] * 3)), 3, node_configs=homes)
    SecureFedAvg(privacy=Privacy(8) if guarded else None).start(grid, record({"w": np.zeros(2)}), 1)
    assert ("No differential privacy" in caplog.text) != guarded
    assert ("trust the keys" in caplog.text) != guarded
