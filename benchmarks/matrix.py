"""Whether a matrix of 10,000 real cells runs its last thousand as fast as its first, and how it resumes."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from cdna.asmkernel import AsmKernel
from wavesan.matrix import Cell, LocalPool, run_cells
from wavesan.recipe.model import LaunchSpec, Recipe
from wavesan.report.model import Report, Verdict
from wavesan_support.commandline import print_table

_CELLS = 10_000
_SPAN = 1_000
_WARM_UP = 20


def main() -> None:
    clocks: list[tuple[float, float]] = []

    def listener(report: Report, kept: bool) -> None:
        assert report.verdict is Verdict.PASS, report.reason
        clocks.append((time.perf_counter(), time.process_time()))

    def span(first: int, last: int) -> tuple[float, float]:
        (wall, cpu), (wall_after, cpu_after) = clocks[first], clocks[last]
        return 1000 * (wall_after - wall) / (last - first), 1000 * (cpu_after - cpu) / (last - first)

    with tempfile.TemporaryDirectory() as name, closing(LocalPool(1)) as pool:
        folder = Path(name)
        kernel = AsmKernel("v_lshlrev_b32 v1, 2, v0\nds_write_b32 v1, v0", lds=512)
        (folder / "kernel.hsaco").write_bytes(kernel.build().data)
        launch = (LaunchSpec(grid=(1,), block=(128,)),)
        recipes = (Recipe(object="kernel.hsaco", schedule=seed, launch=launch) for seed in range(_CELLS))
        cells = [Cell(f"cell{recipe.schedule}", recipe, folder) for recipe in recipes]
        for _ in range(2):
            run_cells(cells, folder / "out", pool=pool, listener=listener)
    spans = {
        "first thousand": span(_WARM_UP, _SPAN),
        "last thousand": span(_CELLS - _SPAN, _CELLS - 1),
        "resumed": span(_CELLS - 1, 2 * _CELLS - 1),
    }
    base = spans["first thousand"][1]
    rows = [(what, f"{wall:.1f}", f"{cpu:.2f}", f"{cpu / base:.2f}") for what, (wall, cpu) in spans.items()]
    print_table([("cells", "ms a cell", "scheduler's CPU ms", "over the first"), *rows])


if __name__ == "__main__":
    main()
