"""From a job file to a run folder."""
