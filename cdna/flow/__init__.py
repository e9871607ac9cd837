"""Control flow and data flow of a kernel: blocks, calls, loops, liveness and outstanding counters.

`Program(code).graph(kernel)` finds the code that a kernel can reach. `program.liveness(graph)`,
`.modes(graph)` and `.outstanding(graph)` analyse it once; the `before(block)` of each gives one value for
each instruction, then one for the block's end.
"""

from cdna.flow.collector import collector_paused
from cdna.flow.graph import Block, Body, Exit, FlowError, Graph, Obstacle, PcReference
from cdna.flow.liveness import Liveness, with_aliases
from cdna.flow.loops import Loop, loops
from cdna.flow.modes import Modes, VectorMode
from cdna.flow.outstanding import Outstanding, Pending
from cdna.flow.program import Program
from cdna.flow.solver import forward

__all__ = [
    "Block",
    "Body",
    "Exit",
    "FlowError",
    "Graph",
    "Liveness",
    "Loop",
    "Modes",
    "Obstacle",
    "Outstanding",
    "PcReference",
    "Pending",
    "Program",
    "VectorMode",
    "collector_paused",
    "forward",
    "loops",
    "with_aliases",
]
