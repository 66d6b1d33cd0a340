"""Train together without pooling data, and share the profit: a plugin pack for Flower."""

import os

# Flower and Ray read these on import. fedguild contacts nothing that the user did not name.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
