"""The agent clock: immutable maps from workgroups to the progress of their waves.

A map is a big-endian Patricia tree, named by its root's index, so maps share structure: passing one on is
free, and a join costs what differs. A flag that 10,000 workgroups add to needs no 10,000 copies. Of
two equal subtrees a join keeps the older, so that maps which come to agree also come to share.

What a wave incoming is first kept as a `union`, which costs nothing until `evaluate` joins it. Most waves end
without ever asking, and one atomic on 64 counters would otherwise join 64 large maps.
"""

from typing import Annotated

from cdna import native
from cdna.native import Ptr, Vector, boolean, function, inline, u32
from engines.ordering.state import ClockNode, Loss, ModelState, Progress

Lanes = Annotated[Vector, u32, 16]

NODES_PER_PROGRESS = native.sizeof(Progress) // native.sizeof(ClockNode)

UNION = 3  # in Node.bit, where a branch has a power of two; the prefix is then the depth
_DEEPEST_UNION = 256


def lane_of(field: str) -> int:
    return native.offsetof(Progress, field) // 4


def lanes_of(progress: Progress) -> Vector:
    return native.load(Lanes, progress)


def signals_before(signals: u32, distance: u32) -> u32:
    """`Progress.signals`, counted from an instruction that comes `distance` after their `signal`."""
    return u32(native.select(distance < 32, signals << (distance & 31), 0))


def later(first: Vector, second: Vector) -> Vector:
    """The join of two Progress vectors. The site goes with the greater `issued`."""
    issued, site = lane_of("issued"), lane_of("site")
    signal, signals = lane_of("signal"), lane_of("signals")
    joined = native.maximum(first, second)
    chosen = native.select(second[issued] > first[issued], second[site], first[site])
    seen = signals_before(first[signals], joined[signal] - first[signal])
    seen |= signals_before(second[signals], joined[signal] - second[signal])
    return native.insert(native.insert(joined, site, chosen), signals, seen)


def may_add_to(news: Vector, known: Vector) -> boolean:
    """If not, `later(known, news)` is `known`."""
    lanes = native.iota(u32, 16)
    bounds = native.select(lanes == lane_of("signals"), 0, known)
    return boolean(native.any_of((news > bounds) & (lanes != lane_of("site"))))


def node(state: ModelState, index: u32) -> ClockNode:
    pool: Ptr[ClockNode] = native.pointer(ClockNode, state.nodes.base)
    return pool[index]


def waves_of(leaf: ClockNode) -> Ptr[Progress]:
    result: Ptr[Progress] = native.pointer(Progress, native.address(leaf) + native.sizeof(ClockNode))
    return result


@inline
def new_node(state: ModelState, prefix: u32, bit: u32, left: u32, right: u32) -> u32:
    """A branch, or a leaf whose Progress the caller fills in; 0 if there is no space."""
    index = state.nodes.used
    size = 1 + native.select(bit == 0, left * NODES_PER_PROGRESS, 0)
    if index + size > state.nodes.capacity:
        state.losses |= Loss.MEMORY
        return 0
    state.nodes.used = index + size
    made = node(state, index)
    made.prefix, made.bit, made.left, made.right = prefix, bit, left, right
    return index


@inline
def leaf_of(state: ModelState, tree: u32, workgroup: u32) -> u32:
    """The leaf for a workgroup, or 0."""
    tree = evaluate(state, tree)
    while tree and node(state, tree).bit:
        branch = node(state, tree)
        tree = branch.right if workgroup & branch.bit else branch.left
    return tree if tree and node(state, tree).prefix == workgroup else 0


def _above(key: u32, bit: u32) -> u32:
    return key & ~(bit * 2 - 1)


@inline
def _join_leaves(state: ModelState, first: u32, second: u32) -> u32:
    one, other = node(state, first), node(state, second)
    first_ahead, second_ahead = False, False
    for wave in range(one.left):
        ours, theirs = lanes_of(waves_of(one)[wave]), lanes_of(waves_of(other)[wave])
        joined = later(ours, theirs)
        first_ahead |= native.any_of(joined != theirs)
        second_ahead |= native.any_of(joined != ours)
    if not first_ahead:
        return second if second_ahead else min(first, second)
    if not second_ahead:
        return first
    index = new_node(state, one.prefix, u32(0), one.left, native.select(other.right, other.right, one.right))
    if index:
        for wave in range(one.left):
            joined = later(lanes_of(waves_of(one)[wave]), lanes_of(waves_of(other)[wave]))
            native.store(waves_of(node(state, index)) + wave, joined)
    return index


@function
def join(state: ModelState, first: u32, second: u32) -> u32:
    if first == second or not second:
        return first
    if not first:
        return second
    if node(state, first).bit < node(state, second).bit:
        first, second = second, first
    wide, narrow = node(state, first), node(state, second)
    left, right = wide.left, wide.right
    if wide.bit == narrow.bit and wide.prefix == narrow.prefix:
        if not wide.bit:
            return _join_leaves(state, first, second)
        left, right = join(state, left, narrow.left), join(state, right, narrow.right)
        if left == narrow.left and right == narrow.right:
            return min(first, second) if left == wide.left and right == wide.right else second
    elif wide.bit > narrow.bit and _above(narrow.prefix, wide.bit) == wide.prefix:
        if narrow.prefix & wide.bit:
            right = join(state, right, second)
        else:
            left = join(state, left, second)
    else:
        bit = u32(1 << 31) >> native.leading_zeros(wide.prefix ^ narrow.prefix)
        if wide.prefix & bit:
            first, second = second, first
        return new_node(state, _above(wide.prefix, bit), bit, first, second)
    if left == wide.left and right == wide.right:
        return first
    return new_node(state, wide.prefix, wide.bit, left, right)


@function
def evaluate(state: ModelState, clock: u32) -> u32:
    """The tree that a union stands for, which the union then remembers."""
    pending = node(state, clock)
    if pending.bit != UNION:
        return clock
    tree = join(state, evaluate(state, pending.left), evaluate(state, pending.right))
    pending.left, pending.right = tree, 0
    return tree


@function
def union(state: ModelState, first: u32, second: u32) -> u32:
    if first == second or not first or not second:
        return max(first, second)
    depth = u32(0)
    for operand in (node(state, first), node(state, second)):
        depth = max(depth, native.select(operand.bit == UNION, operand.prefix, 0))
    result = new_node(state, depth + 1, u32(UNION), first, second)
    return evaluate(state, result) if depth == _DEEPEST_UNION else result
