"""Logistic regression on columns that several members hold."""

from fedguild.clients.regression_columns import load_part
from fedguild.jobs.tasks.regression import regression_task

__all__ = ["TASK", "load_part"]

TASK = regression_task(
    "logistic", "Logistic regression of two or more classes on several members' columns."
)
