"""A private score is drawn once a run, so that the server cannot pick among draws."""

from types import SimpleNamespace

import numpy as np
import pytest

from fedguild.clients.horizontal.budget import SpendingByRun, keep_products, private_score
from fedguild.errors import RefusalError
from fedguild.messages.settlement import PrivateScoreRequest
from fedguild.privacy.settings import Budget
from fedguild.runtime.message_parts import MessageParts
from fedguild.runtime.policy import Policy


def restarted(folder, run=b"first"):
    """A member with no memory but its folder, and with budget to spare."""
    session = SimpleNamespace(run=run, budget=Budget(8))
    node = SimpleNamespace(
        home=None, folder=folder, session=session, policy=Policy("a"), state=MessageParts()
    )
    for number in (1, 2, 3):
        keep_products(node, number, 10, np.arange(10), np.full(10, 0.1))
    return node


def over(*rounds):
    return PrivateScoreRequest(rounds[-1], rounds, 3.0, 100.0, 1)


def test_a_second_request_gets_the_first_answer_at_no_cost(tmp_path):
    first, node = private_score(restarted(tmp_path), over(1, 2), b"claim"), restarted(tmp_path)
    assert private_score(node, over(1, 2), b"claim") == first
    assert SpendingByRun not in node.state
    assert private_score(restarted(tmp_path, b"other"), over(1, 2), b"claim") != first


@pytest.mark.parametrize("again", [over(1), over(1, 2), over(1, 2, 3)])
def test_a_server_cannot_look_at_the_scores_and_then_end_otherwise(tmp_path, again):
    private_score(restarted(tmp_path), over(1, 2), b"claim")
    with pytest.raises(RefusalError, match="has released its score"):
        private_score(restarted(tmp_path), again, b"another claim")
