"""Apart from the tests, so that a worker need not import pytest."""

import time


def report_and_stall(limits, *, reporter):
    reporter.progress("a", 1, 2)
    reporter.limit(limits)
    time.sleep(600)
