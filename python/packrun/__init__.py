"""Runs many small PyTorch jobs, and reads their results. See docs/reference/python-api.md."""

# Workers and users' commands import this, so nothing here may import pandas, h5py or torch.
from packrun._command import Error
from packrun._launch import JobsFailed, run, submit
from packrun._log import log
from packrun._results import Run, load

__all__ = ["Error", "JobsFailed", "Run", "load", "log", "run", "submit"]
