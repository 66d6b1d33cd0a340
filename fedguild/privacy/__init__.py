"""Clipping, noise and accounting."""

from fedguild.privacy.query_import import import_tensorflow_privacy as import_tensorflow_privacy
from fedguild.privacy.settings import Privacy as Privacy
