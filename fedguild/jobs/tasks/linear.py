"""Ridge regression on columns that several members hold."""

from fedguild.clients.regression_columns import load_part
from fedguild.jobs.tasks.regression import regression_task

__all__ = ["TASK", "load_part"]

TASK = regression_task("linear", "Linear regression of an amount on several members' columns.")
