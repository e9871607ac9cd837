"""What a launch on torch's emulated device costs: by the size of its tensors, and when it is repeated."""

import resource
import time
from collections.abc import Callable
from importlib import import_module
from itertools import count

from wavesan.server.python.local import LocalServer
from wavesan.triton.emulation import job_of
from wavesan_support.commandline import print_table

_TOUCHED = 1 << 18  # elements
_BLOCK = 1024


def _milliseconds(call: Callable[[], object], repeats: int) -> float:
    for _ in range(4):
        call()
    start = time.process_time()
    for _ in range(repeats):
        call()
    return 1000 * (time.process_time() - start) / repeats


def main() -> None:
    LocalServer(job_of({})).serve_torch()
    torch, add = import_module("torch"), import_module("benchmarks.tensors_kernel").add
    addends = count(2)  # a new one makes a launch no repeat

    def launch(elements: int, *, repeated: bool = False) -> float:
        x, out = torch.empty(elements, device="cuda"), torch.empty(elements, device="cuda")
        x[:_TOUCHED] = 1
        grid = (_TOUCHED // _BLOCK,)
        return _milliseconds(lambda: add[grid](x, out, 0.5 if repeated else next(addends) / 2, _BLOCK), 20)

    def operator(device: str, elements: int) -> float:
        x = torch.ones(elements, device=device)
        return _milliseconds(lambda: x.sin(), 200)

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    small, small_peak = launch(_TOUCHED), peak()
    large, large_peak = launch(1 << 28), peak()
    rows = [
        ("1 MiB of 1 GiB tensors, against 1 MiB tensors: CPU ms", large, small),
        ("the same: peak MB", large_peak, small_peak),
        ("a repeated launch, against a checked one: CPU ms", launch(_TOUCHED, repeated=True), small),
        ("torch.sin of 16 elements, against the CPU: CPU ms", operator("cuda", 16), operator("cpu", 16)),
        ("the same of 2^20 elements", operator("cuda", 1 << 20), operator("cpu", 1 << 20)),
    ]
    table = [(what, f"{ours:.3f}", f"{peer:.3f}", f"{ours / peer:.2f}") for what, ours, peer in rows]
    print_table([("what", "measured", "peer", "ratio"), *table])


if __name__ == "__main__":
    main()
