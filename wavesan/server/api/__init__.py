"""The HIP calls that the server knows, by name."""

from wavesan.server.api import code, copies, devices, graphs, launches, memory, streams
from wavesan.server.call import CallHandler

HANDLERS: dict[str, CallHandler] = {
    name: handler
    for module in (code, copies, devices, graphs, launches, memory, streams)
    for name, handler in module.serves.items()
}
