"""Runs many recipes, each bounded, resumably, here or on a cluster.

    cells = [Cell("gemm/exact", Recipe(object="gemm.hsaco", launch=...), folder), ...]
    reports = run_cells(cells, out, Budget(seconds=60))
    write_evidence(merged(reports, tables=[...]), out)

`wavesan matrix` adds the matrix file, the lock and the baseline to these.
"""

from wavesan.matrix.cell import Budget, Cell
from wavesan.matrix.evidence import write_evidence
from wavesan.matrix.pools import LocalPool, WorkerPool
from wavesan.matrix.schedule import run_cells
from wavesan.matrix.store import ResultStore

__all__ = ["Budget", "Cell", "LocalPool", "ResultStore", "WorkerPool", "run_cells", "write_evidence"]
