"""One registration a task."""
