"""Summaries of a run, in files that TensorBoard reads."""

from mycena.train.summary.collector import SummaryCollector
from mycena.train.summary.record import SummaryRecord

__all__ = ["SummaryCollector", "SummaryRecord"]
