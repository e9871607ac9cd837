"""The MessagePack metadata that tells a runtime each kernel's arguments and resources."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from cdna.codeobject import elf, limits
from cdna.codeobject.errors import Malformed

_Size = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
_KernargSize = Annotated[int, msgspec.Meta(ge=0, le=limits.KERNARG_BYTES)]
KERNELS_KEY = "amdhsa.kernels"


def _dotted(name: str) -> str:
    return f".{name}"


class KernelArgument(msgspec.Struct, frozen=True, rename=_dotted):
    offset: _KernargSize
    size: _KernargSize
    value_kind: str  # "global_buffer", "by_value", "hidden_block_count_x", ...
    name: str = ""
    type_name: str = ""
    address_space: str = ""
    actual_access: str = ""  # hand-written kernels get this wrong

    @property
    def hidden(self) -> bool:
        """Whether the runtime fills it in."""
        return self.value_kind.startswith("hidden_")

    @property
    def pointer(self) -> bool:
        return self.value_kind == "global_buffer"


class KernelMetadata(msgspec.Struct, frozen=True, rename=_dotted):
    """One entry of `amdhsa.kernels`. Where it disagrees with the descriptor, the hardware obeys that."""

    name: str
    symbol: str
    kernarg_segment_size: _KernargSize
    args: tuple[KernelArgument, ...] = ()
    kernarg_segment_align: _Size = 8
    group_segment_fixed_size: _Size = 0
    private_segment_fixed_size: _Size = 0
    sgpr_count: _Size = 0
    vgpr_count: _Size = 0  # VGPRs and AGPRs together
    agpr_count: _Size = 0
    wavefront_size: _Size = 64
    max_flat_workgroup_size: _Size = 1024
    reqd_workgroup_size: tuple[_Size, _Size, _Size] | None = None
    uses_dynamic_stack: bool = False
    uniform_work_group_size: int = 0  # 1 if the code assumes that no workgroup is partial

    @property
    def explicit_args(self) -> tuple[KernelArgument, ...]:
        return tuple(argument for argument in self.args if not argument.hidden)

    @property
    def hidden_args(self) -> tuple[KernelArgument, ...]:
        return tuple(argument for argument in self.args if argument.hidden)


class _Document(msgspec.Struct):
    kernels: list[KernelMetadata] = msgspec.field(name=KERNELS_KEY)


def metadata_notes(notes: Iterable[elf.Note]) -> list[elf.Note]:
    """A linker that joins several objects keeps one note for each."""
    return [note for note in notes if (note.owner, note.type) == ("AMDGPU", elf.NT_AMDGPU_METADATA)]


def decode_document(note: elf.Note) -> dict[str, Any]:
    """A fresh copy of all that a metadata note says, to change and give to `encode_document`."""
    limits.enforce("size of the metadata in bytes", len(note.data), limits.METADATA_BYTES)
    try:
        # Skipping over the bytes first proves each claimed length before memory is taken for it.
        msgspec.msgpack.decode(note.data, type=msgspec.Raw)
        return msgspec.msgpack.decode(note.data, type=dict[str, Any])
    except (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise Malformed("the metadata note", f"is not a MessagePack map ({error})") from None


def encode_document(document: dict[str, Any]) -> bytes:
    return msgspec.msgpack.encode(document)


def read_kernels(note: elf.Note) -> list[KernelMetadata]:
    try:
        kernels = msgspec.convert(decode_document(note), _Document).kernels
    except msgspec.ValidationError as error:
        raise Malformed("the metadata", f"has a bad field ({str(error).replace('..', '.')})") from None
    return kernels
