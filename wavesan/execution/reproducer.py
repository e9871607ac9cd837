"""Writes a launch as a recipe with its files, so that Triton's authors can see a finding for themselves."""

import json

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch
from wavesan_support.cache import cache_folder
from wavesan_support.files import write_atomically

_MOST_BYTES = 16 << 20  # a larger buffer is replaced by zeros


def write_reproducer(code: CodeObject, launch: Launch, device: Device) -> str:
    """Gives a sentence that says where it is. The buffers are as the launch has left them."""
    folder = cache_folder("reproducers") / code.sha256[:16]
    buffers: dict[Allocation, str] = {}
    arguments = []
    for each in launch.kernel.explicit_args:
        value = int.from_bytes(launch.kernarg[each.offset : each.offset + each.size], "little")
        if each.value_kind != "global_buffer":
            arguments.append(f"u{8 * each.size}={value}")
        elif allocation := device.find(value):
            name = buffers.setdefault(allocation, f"buffer{len(buffers)}")
            arguments.append(f"{name}+{value - allocation.address}")
        else:
            arguments.append("null")
    lines = ['object = "kernel.hsaco"']
    try:
        write_atomically(folder / "kernel.hsaco", code.data)
        for allocation, name in buffers.items():
            spec = f"bytes=@{name}.bin" if allocation.size <= _MOST_BYTES else f"u8[{allocation.size}]=0"
            lines.append(f'buffers.{name} = "{spec}"')
            if allocation.size <= _MOST_BYTES:
                write_atomically(folder / f"{name}.bin", device.read(allocation.address, allocation.size))
        keys = {"grid": launch.workgroups, "block": launch.block, "lds": launch.lds, "args": arguments}
        lines += ["", "[[launch]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items()), ""]
        write_atomically(folder / "recipe.toml", "\n".join(lines).encode())
    except OSError as error:
        return f"A reproducer of {launch.kernel.demangled} cannot be written to {folder}: {error.strerror}."
    return f"{folder} holds {launch.kernel.demangled} and its data as a recipe, to send to Triton's authors."
