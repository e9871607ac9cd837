"""Places arguments in a kernarg segment or a struct, and holds them against the kernel's metadata."""

from dataclasses import dataclass, replace
from itertools import pairwise

from cdna.codeobject import Kernel, KernelArgument
from wavesan.errors import UsageError, counted
from wavesan.launch.elements import TYPES, Family, find_type
from wavesan.launch.grammar import (
    Argument,
    BufferPointer,
    GeneratedBuffer,
    LoadedBuffer,
    Raw,
    ScalarValue,
    Shared,
    StructValue,
    Value,
)

POINTER_SIZE = 8
_LARGEST_RECORD = 1 << 30


@dataclass(frozen=True)
class ArgumentSlot:
    offset: int
    argument: Argument

    @property
    def end(self) -> int:
        return self.offset + size_of(self.argument.value)


def size_of(value: Value) -> int:
    match value:
        case ScalarValue():
            assert value.element is not None, "kernarg_slots gives each scalar a type"
            return value.element.size()
        case Raw():
            return len(value.data)
        case StructValue():
            return max((slot.end for slot in record_slots(value.fields)), default=0)
    return POINTER_SIZE


def record_slots(fields: tuple[Argument, ...]) -> list[ArgumentSlot]:
    """Fields with no offset follow the one before, aligned as a C compiler would."""
    slots: list[ArgumentSlot] = []
    for field in fields:
        if isinstance(field.value, ScalarValue) and field.value.element is None:
            raise UsageError(
                f"{field.text} needs a type, as in 'i32=7', since the metadata gives it no size."
            )
        after = slots[-1].end if slots else 0
        offset = after + -after % _alignment(field.value) if field.offset is None else field.offset
        if offset > _LARGEST_RECORD:
            raise UsageError(f"The offset of {field.text} is too large.")
        slots.append(ArgumentSlot(offset, field))
    _refuse_overlaps(slots)
    return slots


def kernarg_slots(kernel: Kernel, arguments: tuple[Argument, ...]) -> list[ArgumentSlot]:
    """One slot for each argument. Raises UsageError unless they are what the kernel takes."""
    parameters = kernel.explicit_args
    placed = any(argument.offset is not None for argument in arguments)
    if not kernel.metadata.args and (kernel.kernarg_size or not kernel.has_metadata):
        slots = record_slots(arguments)
    elif not placed and len(arguments) != len(parameters):
        given = f"{len(arguments)} {'was' if len(arguments) == 1 else 'were'} given"
        if [each.pointer for each in parameters[len(arguments) :]] == [True, True] and kernel.name[
            :2
        ] != "_Z":
            given += "; if Triton compiled it, the last two are its own, and may be null"
        raise UsageError(f"{kernel.demangled} takes {counted(len(parameters), 'argument')}, but {given}.")
    elif placed:
        slots = _partly_placed(kernel, arguments)
    else:
        slots = [_bind(kernel, index, argument) for index, argument in enumerate(arguments)]
    for slot in slots:
        _refuse_misplaced(kernel, slot)
    return slots


def _partly_placed(kernel: Kernel, arguments: tuple[Argument, ...]) -> list[ArgumentSlot]:
    slots: list[ArgumentSlot] = []
    for argument in arguments:
        if argument.offset is not None:
            slots.append(ArgumentSlot(argument.offset, argument))
            continue
        after = slots[-1].end if slots else 0
        following = [n for n, parameter in enumerate(kernel.explicit_args) if parameter.offset >= after]
        if not following:
            raise UsageError(f"{kernel.demangled} has no argument left for {argument.text}.")
        slots.append(_bind(kernel, following[0], argument))
    _refuse_overlaps(slots)
    return slots


def _bind(kernel: Kernel, index: int, argument: Argument) -> ArgumentSlot:
    parameter = kernel.explicit_args[index]
    if isinstance(argument.value, ScalarValue) and argument.value.element is None:
        argument = replace(argument, value=_typed(argument.value.value, parameter))
    if problem := _mismatch(parameter, argument.value):
        name = f" ({parameter.name})" if parameter.name else ""
        what = f"Argument {index}{name} of {kernel.demangled} is {describe(parameter)}"
        raise UsageError(f"{what}, but {argument.text} {problem}.")
    return ArgumentSlot(parameter.offset, argument)


def describe(parameter: KernelArgument) -> str:
    declared = f" ({parameter.type_name})" if parameter.type_name else ""
    if parameter.pointer:
        return f"a pointer{declared}"
    if parameter.value_kind == "dynamic_shared_pointer":
        return f"an offset into LDS{declared}"
    return f"a value of {counted(parameter.size, 'byte')}{declared}"


def _typed(number: int | float, parameter: KernelArgument) -> ScalarValue:
    letter = "f" if isinstance(number, float) else "i" if number < 0 else "u"
    return ScalarValue(TYPES.get(f"{letter}{8 * parameter.size}"), number)


def _mismatch(parameter: KernelArgument, value: Value) -> str:
    if isinstance(value, GeneratedBuffer | LoadedBuffer | Shared | BufferPointer):
        # Hand-written kernels and structs of one pointer declare pointers as values.
        return "" if parameter.pointer or parameter.size == POINTER_SIZE else "is a pointer"
    if parameter.pointer:
        return "is not; give a buffer such as f32[512], or null"
    if isinstance(value, ScalarValue):
        if value.element is None:
            return "is a number, which needs a width of 1, 2, 4 or 8 bytes"
        declared = find_type(parameter.type_name)
        if declared and (declared.family is Family.FLOAT) != (value.element.family is Family.FLOAT):
            return f"is not of type {declared.name}"
    # A struct may leave out its last fields and padding, which are then zero.
    fits = (
        size_of(value) <= parameter.size
        if isinstance(value, StructValue)
        else size_of(value) == parameter.size
    )
    return "" if fits else f"has {counted(size_of(value), 'byte')}"


def _refuse_misplaced(kernel: Kernel, slot: ArgumentSlot) -> None:
    text = slot.argument.text
    if kernel.kernarg_size and slot.end > kernel.kernarg_size:
        limit = f"{kernel.demangled} has only {counted(kernel.kernarg_size, 'byte')} of arguments"
        raise UsageError(f"{text} ends at byte {slot.end}, but {limit}.")
    for hidden in kernel.hidden_args:
        if slot.offset < hidden.offset + hidden.size and hidden.offset < slot.end:
            raise UsageError(f"{text} overlaps {hidden.value_kind}, which is filled in for you.")


def _refuse_overlaps(slots: list[ArgumentSlot]) -> None:
    for first, second in pairwise(sorted(slots, key=lambda slot: slot.offset)):
        if second.offset < first.end:
            raise UsageError(f"{first.argument.text} and {second.argument.text} overlap.")


def _alignment(value: Value) -> int:
    if isinstance(value, StructValue):
        return max((_alignment(field.value) for field in value.fields), default=1)
    return 1 if isinstance(value, Raw) else size_of(value)
