"""The cheap ways to ask an analysis agree with the full ones, on generated kernels."""

from random import Random

import pytest

from cdna.flow import Program
from cdna.isa import Encoding, hazards, registers
from fuzz.kernels import generate


def analysed(seed):
    generated = generate(seed)
    code = generated.kernel.build()
    program = Program(code)
    return program, program.graph(code.kernel(generated.kernel.name))


@pytest.mark.parametrize("seed", range(4))
def test_single_places_have_what_the_whole_block_has(seed):
    program, graph = analysed(seed)
    liveness, outstanding, chance = program.liveness(graph), program.outstanding(graph), Random(seed)
    for block in graph.blocks:
        count, live = len(block.body.instructions), liveness.before(block)
        positions = tuple(sorted(chance.sample(range(count), min(3, count))))
        assert liveness.around(block, positions) == {at: live[at] for p in positions for at in (p, p + 1)}
        pending = [each.registers for each in outstanding.before(block)]
        assert [outstanding.registers(block, at) for at in range(count + 1)] == pending
    assert any(each.registers for block in graph.blocks for each in outstanding.before(block))


def test_a_look_back_for_hazards_passes_over_no_producer():
    """The emitter and the validator only ask about producers that are near, and linked by registers."""
    instructions = sorted({each for seed in range(4) for _, each in analysed(seed)[1]}, key=str)
    by_mnemonic = {each.mnemonic: each for each in instructions}
    sample = [*by_mnemonic.values(), *Random(0).sample(instructions, 300)]
    pairs = [(one, other) for one in sample for other in sample if hazards.required(one, other)]
    assert len(pairs) > 100
    for producer, consumer in pairs:
        used, is_mfma = consumer.reads | consumer.writes, producer.encoding is Encoding.MFMA
        assert hazards.is_consumer(consumer)
        assert hazards.required(producer, consumer) <= hazards.longest_reach(is_mfma)
        linked = (
            producer.writes & (used | hazards.IMPLICIT_LINKS) or producer.reads & used & registers.ALL_VECTORS
        )
        assert linked or is_mfma
