"""Applies the wait-state rules to pairs and to runs of instructions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from cdna.isa.assembler import build
from cdna.isa.hazards import matrix
from cdna.isa.hazards.rules import RULES, Rule
from cdna.isa.hazards.traits import Trait, traits_of
from cdna.isa.instruction import Instruction
from cdna.isa.registers import EXEC_MASK, M0_MASK, MODE_MASK, VCC_MASK

LONGEST_WINDOW = matrix.LONGEST  # no rule asks for more wait states than this

# Producers whose window is still open, each with the wait states since it. Join paths with `merge`.
Window = frozenset[tuple[Instruction, int]]
CLEAR: Window = frozenset()

# A rule links a producer to a consumer that uses a register which the first writes, or a vector one which it
# reads. But for f64 MFMAs, the only other producers that a rule can link are those that write one of these.
IMPLICIT_LINKS = EXEC_MASK | VCC_MASK | M0_MASK | MODE_MASK

_LONGEST_NOP = 16
_AFTER_DOT = 3
_LONGEST_FIXED = max(_AFTER_DOT, *(rule.wait_states for rule in RULES if isinstance(rule.wait_states, int)))
_MFMA = int(Trait.MFMA)
# Producers that can be linked to a consumer by something other than the registers that they write.
_LINKS_BY_READS = int(Trait.MFMA | Trait.STORES_WIDE)
_LINKS_TO_ALL = int(Trait.SETS_HARDWARE_REGISTER | Trait.SETS_VSKIP | Trait.WRITES_EXEC | Trait.DGEMM)


@dataclass(frozen=True, slots=True)
class Hazard:
    """A consumer that follows a producer too closely."""

    rule: str  # a short stable name, such as "valu-sgpr-vmem"
    producer: Instruction
    producer_index: int | None  # in the scanned sequence; None if it came in with the window
    consumer_index: int
    required: int
    found: int


# The rules that an instruction can start and end (bit N for RULES[N]), the registers through which it can
# start one (-1 for any) and end one, its reach, and its wait states. A plain tuple, to unpack fast.
_Profile = tuple[int, int, int, int, int, int]
_Open = tuple[int, int, int, int, Instruction, int | None]


@cache
def _longest(rules: int) -> int:
    """A bound on what a set of rules can ask for."""
    waits = (rule.wait_states for index, rule in enumerate(RULES) if rules >> index & 1)
    return max((wait if isinstance(wait, int) else LONGEST_WINDOW for wait in waits), default=0)


@cache
def _rules_of(traits: int) -> tuple[int, int, int]:
    starts = [index for index, rule in enumerate(RULES) if rule.producer.covers(traits)]
    ends = [index for index, rule in enumerate(RULES) if rule.consumer.covers(traits)]
    waits = (RULES[index].wait_states for index in starts)
    longest = max((wait if isinstance(wait, int) else _AFTER_DOT for wait in waits), default=0)
    return sum(1 << index for index in starts), sum(1 << index for index in ends), longest


_ORDINARY, _, _ORDINARY_REACH = _rules_of(int(Trait.VALU))


@cache
def _profile(instruction: Instruction) -> _Profile:
    traits = traits_of(instruction)
    starts, ends, longest = _rules_of(traits)
    if traits & _MFMA:
        longest = matrix.timing_of(instruction).longest
    touched = instruction.reads | instruction.writes
    linked = -1 if traits & _LINKS_TO_ALL else instruction.writes
    if traits & _LINKS_BY_READS:
        linked |= touched >> 256 << 256
    # Bit 255 is no register, so that even an instruction with none meets a producer that links to all.
    return starts, ends, linked, touched | 1 << 255, longest, wait_states(instruction)


def wait_states(instruction: Instruction) -> int:
    """What an instruction between a producer and a consumer counts for: N + 1 for `s_nop N`, else 1."""
    if instruction.mnemonic != "s_nop":
        return 1
    return instruction.operands[0].value % _LONGEST_NOP + 1


def reach(producer: Instruction) -> int:
    """The most that any consumer can require after `producer`; 0 for most scalar instructions."""
    return _profile(producer)[4]


def is_consumer(instruction: Instruction) -> bool:
    """Whether any rule asks for wait states before it."""
    return bool(_profile(instruction)[1])


def longest_reach(with_mfma: bool) -> int:
    """The largest `reach` in code that has MFMAs, or none."""
    return LONGEST_WINDOW if with_mfma else _LONGEST_FIXED


def required(producer: Instruction, consumer: Instruction) -> int:
    """The wait states that must lie between the two; 0 if they may be adjacent."""
    first, second = _profile(producer), _profile(consumer)
    if not (first[0] & second[1] and first[2] & second[3]):
        return 0
    return max((count for count, _ in demands(producer, consumer)), default=0)


@lru_cache(1 << 18)
def demands(producer: Instruction, consumer: Instruction) -> tuple[tuple[int, Rule], ...]:
    """Each rule that holds between the two, with the wait states that it asks for."""
    candidates = _profile(producer)[0] & _profile(consumer)[1]
    found = []
    while candidates:
        index = candidates.bit_length() - 1
        candidates ^= 1 << index
        rule = RULES[index]
        if rule.producer.link(producer) & rule.consumer.link(consumer):
            waits = rule.wait_states
            found.append((waits if isinstance(waits, int) else waits(producer, consumer), rule))
    return tuple(found)


def scan(instructions: Sequence[Instruction], window: Window = CLEAR) -> tuple[list[Hazard], Window]:
    """The hazards of a straight run entered with `window` open, and the window at its end.

    A pair that breaks several rules is one hazard, under the strictest that the ISA guide states.
    """
    hazards: list[Hazard] = []
    # The clock counts wait states. Each open producer: when it expires and when it ended, its rules and
    # links, itself and its index.
    active: list[_Open] = []
    open_rules = open_links = clock = 0
    for producer, since in window:
        starts, _, linked, _, longest, _ = _profile(producer)
        active.append((longest - since, -since, starts, linked, producer, None))
        open_rules, open_links = open_rules | starts, open_links | linked
    for index, (starts, ends, linked, touched, longest, counted) in enumerate(map(_profile, instructions)):
        if ends & _ORDINARY:
            hazards += _violations(_ordinary(instructions, index, clock), instructions[index], index, clock)
        # The two unions also hold expired producers, until a match makes it worth weeding them out.
        if ends & open_rules and touched & open_links:
            active = [entry for entry in active if entry[0] > clock]
            open_rules = open_links = 0
            for entry in active:
                open_rules, open_links = open_rules | entry[2], open_links | entry[3]
                if touched & entry[3] and clock - entry[1] < _longest(ends & entry[2]):
                    hazards += _violations([entry], instructions[index], index, clock)
        clock += counted
        if starts & ~_ORDINARY:
            active.append((clock + longest, clock, starts, linked, instructions[index], index))
            open_rules, open_links = open_rules | starts, open_links | linked
    active += _ordinary(instructions, len(instructions), clock)
    return hazards, frozenset([(entry[4], clock - entry[1]) for entry in active if entry[0] > clock])


def _ordinary(instructions: Sequence[Instruction], end: int, clock: int) -> list[_Open]:
    """The open producers before an index that start only the rules that any VALU instruction starts.

    They are most instructions and few consumers care, so a scan looks back for them instead of listing them.
    """
    found: list[_Open] = []
    ended = clock
    while end and clock - ended < _ORDINARY_REACH:
        end -= 1
        starts, _, linked, _, longest, counted = _profile(instructions[end])
        if starts and not starts & ~_ORDINARY:
            found.append((ended + longest, ended, starts, linked, instructions[end], end))
        ended -= counted
    return found


def _violations(producers: list[_Open], consumer: Instruction, index: int, clock: int) -> Iterator[Hazard]:
    touched = _profile(consumer)[3]
    for _, ended, _, linked, producer, place in producers:
        if linked & touched:
            broken = [each for each in demands(producer, consumer) if each[0] > clock - ended]
            if broken:
                count, rule = max(broken, key=lambda each: (not each[1].cautious, each[0]))
                yield Hazard(rule.name, producer, place, index, count, clock - ended)


def pad(instructions: Sequence[Instruction], window: Window = CLEAR) -> tuple[list[Instruction], Window]:
    """The run with the fewest `s_nop`s put in that leave it no hazard, and the window at its end."""
    padded: list[Instruction] = []
    for instruction in instructions:
        lacking = max((required(producer, instruction) - since for producer, since in window), default=0)
        counts = (min(left, _LONGEST_NOP) for left in range(lacking, 0, -_LONGEST_NOP))
        run = [*(build(instruction.target, "s_nop", count - 1) for count in counts), instruction]
        padded += run
        window = scan(run, window)[1]
    return padded, window


def merge(first: Window, second: Window) -> Window:
    """The window where two paths meet."""
    return first | second
