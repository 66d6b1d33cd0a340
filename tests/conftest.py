import logging

import pytest
from hypothesis import settings

import fedguild  # noqa: F401  (switches off Flower's calls home before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _usual_log_levels():
    """Commands and examples that run in this process change them."""
    for name in ("flwr", "fedguild", "fedguild.member"):
        logging.getLogger(name).setLevel(logging.INFO)
