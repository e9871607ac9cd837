"""import-linter holds the layers. This holds that no modules import each other, even only for types."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_no_module_is_in_an_import_cycle():
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    graph = grimp.build_graph(*settings["tool"]["importlinter"]["root_packages"], cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "wavesan.execution.executor" in TopologicalSorter(imports).static_order()  # a cycle raises
