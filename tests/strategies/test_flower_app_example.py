from pathlib import Path

from fedguild.runtime import LocalGrid


def test_the_plain_flower_app_learns_through_the_secure_sum(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/flower_app")
    from digits.client_app import app
    from digits.server_app import federate

    result = federate(LocalGrid(app, num_nodes=3), rounds=1, secure_sum="masking")
    assert result.evaluate_metrics_clientapp[1]["accuracy"] > 0.7
