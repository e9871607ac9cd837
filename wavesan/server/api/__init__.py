"""The HIP calls that the server knows, by name."""

from wavesan.server.api import (
    code,
    copies,
    cpu,
    devices,
    graphs,
    ipc,
    launches,
    memory,
    rtc,
    streams,
    virtual_memory,
)
from wavesan.server.call import CallHandler

HANDLERS: dict[str, CallHandler] = {
    name: handler
    for module in (code, copies, cpu, devices, graphs, ipc, launches, memory, rtc, streams, virtual_memory)
    for name, handler in module.serves.items()
}
