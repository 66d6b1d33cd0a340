"""Clipping, noise and accounting."""

from fedguild.privacy.settings import Privacy as Privacy
