import logging

from hypothesis import settings

import fedguild  # noqa: F401  (switches off Flower's calls home before any test imports it)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
logging.getLogger("fedguild").setLevel(logging.WARNING)
