"""The emulator as a device: memory, modules and dispatches."""

import ctypes
import time
from array import array
from collections.abc import Callable, Container, Iterable, Sequence, Set
from contextlib import ExitStack, closing
from dataclasses import replace
from math import ceil, prod
from typing import Any

from cdna import isa
from cdna.codeobject import CodeObject
from cdna.device import (
    Allocation,
    Capability,
    Completion,
    DeviceError,
    DispatchHooks,
    Fault,
    Launch,
    Module,
    Schedule,
    Stop,
    Touched,
)
from cdna.emulator import abi, results
from cdna.emulator.core.layout import Release, WaveOrder
from cdna.emulator.faults import StoppingFault
from cdna.emulator.heap import DeviceHeap
from cdna.emulator.hostcall import Hostcall, buffer_size
from cdna.emulator.hot import HOT_AFTER
from cdna.emulator.loader import LoadedModule
from cdna.emulator.memory import ARENA, AllocationPart, DeviceMemory, Owner
from cdna.emulator.run import DispatchRun, Supervision
from cdna.emulator.undo import Backups
from cdna.emulator.worker import EmulatorWorker
from cdna.events import Sink

_LIMITS = Stop.TIME_LIMIT, Stop.INSTRUCTION_BUDGET, Stop.INTERRUPTED
_DELAY_WINDOW = 64  # workgroups that are resident, and so can overtake a delayed wave
_FIRST_WINDOW, _HOSTILE_WINDOW = 2, 8  # workgroups that are resident before any has to wait
_LONGEST_RUN = 320  # of workgroups that start in reverse, all of which may have to be resident


class Emulator:
    """A cdna.device.Device. One dispatch runs at a time, but others may be paused: see cdna.device.Peers.

    `shared` keeps device memory in a file that other processes can map: see `backing`. `compute_units`
    defaults to those of the largest GPU of the target. `stack_bytes` is each lane's dynamic stack.
    `instruction_budget` stops a dispatch in which no wave has ended for so many instructions.
    `garbage_bits` is how many low bits of the garbage in new registers and scratch may be set.
    `hot_after` is how many instructions a kernel runs before it gets its faster steps; None for never.
    """

    name = "emulator"
    capabilities = Capability.EVENTS | Capability.INTERRUPTS | Capability.TIGHT_ALLOCATION

    def __init__(
        self,
        *,
        shared: bool = False,
        compute_units: int | None = None,
        stack_bytes: int = 4096,
        instruction_budget: int = 2**31,
        garbage_bits: int = 32,
        hot_after: int | None = HOT_AFTER,
    ) -> None:
        self.compute_units = compute_units
        self.stack_bytes = stack_bytes
        self.instruction_budget = instruction_budget
        self.garbage_bits = garbage_bits
        self.hot_after = hot_after
        self._memory = DeviceMemory(shared)
        self._modules: dict[Allocation, LoadedModule] = {}
        self._own: dict[tuple[str, int], Allocation] = {}  # for arguments and packets, by name and size
        self._dispatches = 0
        self._heap: DeviceHeap | None = None

    def allocate(
        self, size: int, name: str = "", *, tight: int | None = None, external: bool = False
    ) -> Allocation:
        """New zeroed memory. It starts a page, or with `tight` ends one as far as that alignment allows.

        The host may write `external` memory while a kernel runs, so a wave that polls it is never a hang.
        """
        block = self._memory.allocate(size, name, tight)
        block.external = external
        return block.allocation

    def adopt(
        self,
        address: int,
        size: int,
        name: str = "",
        *,
        descriptor: int | None = None,
        offset: int = 0,
        external: bool = True,
        writable: bool = True,
    ) -> Allocation:
        """Makes someone else's memory device memory until it is freed.

        With a file descriptor, the file's bytes from `offset` on are mapped at `address`. With none, the
        bytes must be mapped in this process already, and stay so. `external` is as for `allocate`.
        """
        block = self._memory.adopt(Allocation(address, size, name), descriptor, offset, writable)
        block.external = external
        return block.allocation

    def annotate(self, allocation: Allocation, name: str, views: "array[int] | None" = None) -> None:
        """Says what findings call an allocation from now on, and which views of it kernels may store to."""
        block = self._memory.block(allocation)
        block.allocation, block.views = Allocation(allocation.address, allocation.size, name), views
        self._memory.changed(block)

    def backing(self, allocation: Allocation) -> tuple[int, int]:
        """The file descriptor and offset from which another process can map an allocation."""
        if self._memory.descriptor is None or self._memory.block(allocation).adopted:
            raise DeviceError(f"The memory at {allocation.address:#x} is not in the emulator's shared file.")
        return self._memory.descriptor, allocation.address - ARENA.start

    def restrict(self, allocation: Allocation, parts: Iterable[range]) -> None:
        """From now on kernels can reach only these addresses of an allocation."""
        block = self._memory.block(allocation)
        block.sections = tuple(AllocationPart(each.start, each.stop) for each in parts)
        self._memory.changed(block)

    def mark_tool(self, allocation: Allocation) -> None:
        block = self._memory.find(allocation.address)
        if block is not None and block.allocation == allocation:
            block.tool = True
            self._memory.changed(block)

    def free(self, allocation: Allocation, *, written: Sequence[range] = ()) -> None:
        self._memory.free(allocation)

    def close(self) -> None:
        """Frees all memory now, not when the emulator is collected."""
        self._memory.close()
        self._memory = DeviceMemory(shared=False)
        self._modules.clear()
        self._own.clear()
        self._heap = None

    def find(self, address: int) -> Allocation | None:
        block = self._memory.find(address)
        if block is None or (self._heap and self._heap.is_header(address)):  # that is the runtime's
            return None
        module = self._modules.get(block.allocation)
        return (module and module.variable_at(address)) or block.allocation

    def view(self, address: int, size: int) -> memoryview:
        """Device memory itself. The view must not outlive the allocation or the emulator."""
        return self._memory.view(address, size)

    def write(self, address: int, data: bytes | memoryview) -> None:
        source = memoryview(data)
        self.view(address, source.nbytes)[:] = (
            source.cast("B") if source.c_contiguous and source.nbytes else bytes(source)
        )
        self.mark_written(address, source.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        """Copies within device memory. What is unwritten in the source becomes so in the target."""
        if size:
            self.view(target, size)[:] = self.view(source, size)
            shadows = (self._memory.holding(address, size).shadow for address in (target, source))
            next(shadows).copy(target, next(shadows), source, size)

    def mark_unwritten(self, address: int, size: int) -> None:
        if size:
            self._memory.mark_unwritten(address, size)

    def mark_written(self, address: Any, size: int) -> None:
        """For bytes written through `view` or another mapping. `address` may be a NumPy array."""
        if isinstance(address, int):
            if size:
                self._memory.holding(address, size).shadow.mark(address, size, written=True)
        elif size and len(address):
            low = int(address.min())
            self._memory.holding(low, int(address.max()) + size - low).shadow.mark_rows(address, size)

    def mark_hosts(self, allocation: Allocation) -> None:
        """Says that the host may write this memory with no `mark_written`, so all of it counts as written."""
        self._memory.block(allocation).shadow.record.is_hosts = True

    def is_written(self, address: int, size: int) -> bool:
        return not size or self._memory.holding(address, size).shadow.is_written(address, size)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.view(address, size))

    def load(self, code: CodeObject) -> LoadedModule:
        self._modules = {image: module for image, module in self._modules.items() if module.loaded}
        module = LoadedModule(self._memory, code)
        self._modules[module.image] = module
        return module

    def dispatch(
        self,
        module: Module,
        launch: Launch,
        schedule: Schedule,
        *,
        observer: Callable[[int], Sink] | None = None,
        switch_at: Set[int] | None = None,
        probes: Container[int] | None = None,
        interrupt: Callable[[], object] | None = None,
        progress: Callable[[int, int], None] | None = None,
        footprint: bool = False,
        needs_rerun: Callable[[Completion], bool] | None = None,
    ) -> Completion:
        """The keywords are those of cdna.device.DispatchHooks."""
        if not isinstance(module, LoadedModule) or module.memory is not self._memory or not module.loaded:
            raise DeviceError("The code object is not loaded on this device.")
        abi.check_launch(launch, isa.TARGETS[module.code.target])
        program = module.program(launch.kernel, switch_at, probes)
        resident = self._resident_workgroups(module, launch)
        host, services = self._open_hostcall(launch, resident)
        dispatch = self._set_up(module, launch, services)
        dispatch.entry, dispatch.steps = program.entry, program.table
        peers, own = schedule.peers, self._own
        record = peers.record if peers and peers.records else None
        # The host and probes rely on one order of events, and so does a run that is only made to be undone.
        is_watched = program.communicates and bool(
            (host and program.calls_host) or interrupt or probes or record
        )
        is_steered = schedule.order or schedule.delay or schedule.steers_values or schedule.sync_sites
        if is_watched or is_steered or (schedule.undoable and not observer):
            schedule = replace(schedule, threads=1)
        threads = _apply_schedule(dispatch, schedule, launch, resident, program.communicates)
        tables = [self._bind_regions(dispatch)]  # checkers may still point into the earlier ones

        def take_footprint() -> list[Touched]:
            every = results.collect_footprint(workers, tables[-1][1])
            return [each for each in every if each.allocation not in own.values()]

        def pause(hang: Fault | None) -> bool:
            if peers is None or (hang and not peers.may_end(hang)):
                return False
            if self._own is own:  # the next dispatch needs its own arguments and packet
                self._own = {}
                for allocation in own.values():
                    cleanup.callback(self.free, allocation)
            dispatch.backups, dispatch.backup_failed = 0, 1  # what others have seen cannot be undone
            try:
                return peers.pause(take_footprint(), host.take_printed() if host else (), hang)
            finally:
                tables.append(self._bind_regions(dispatch))
                for worker in workers:
                    worker.start_footprints(dispatch.region_count * footprint)

        supervision = Supervision(
            seconds=schedule.seconds,
            instructions=self.instruction_budget,
            hot_after=self.hot_after,
            progress=progress,
            interrupts=tuple(each for each in (host and host.serve, interrupt) if each),
            pause=pause if peers else None,
        )
        with ExitStack() as cleanup, ExitStack() as stack:
            keeps = schedule.undoable or (needs_rerun and threads > 1)
            backups = stack.enter_context(closing(Backups(dispatch, tables[0][1]))) if keeps else None
            footprint |= schedule.undoable
            steering = None
            if schedule.steers_values or schedule.sync_sites:
                from cdna.emulator.steering.session import steered  # noqa: PLC0415 (start-up: rarely needed)

                steering = stack.enter_context(steered(dispatch, launch, schedule))
            sinks = [observer(index) if observer else None for index in range(threads)]
            dispatch.shares_sink = threads > 1 and sinks[0] is not None and sinks[0] == sinks[1]
            workers = [
                stack.enter_context(closing(EmulatorWorker(dispatch, sink, footprint, record)))
                for sink in sinks
            ]
            run = DispatchRun(workers, dispatch, launch, program, self._memory)
            started, last = time.monotonic(), run.to_the_end(supervision)
            printed = tuple(host.printed) if host else ()
            faults = tuple(results.collect_faults(workers, run, program, printed, last))
            stop, reason = next(
                (each.stop() for each in faults if isinstance(each, StoppingFault)), (None, "")
            )
            if stop is None and run.finished != dispatch.workgroups:
                stop, reason = Stop.UNKNOWN, f"{launch.kernel.demangled} did not finish."
            touched = take_footprint()
            completion = Completion(
                stop=stop,
                reason=reason,
                wave_instructions=run.executed,
                faults=faults,
                workgroups=run.finished,
                threads=run.threads_used,
                footprint=tuple(touched) if footprint else None,
                overwritten=backups.overwritten(touched) if backups and schedule.undoable else None,
                sync_order=steering.sync_order if steering else 0,
                printed=printed,
            )
            again = _on_one_thread(schedule, completion, time.monotonic() - started)
            if not (again and needs_rerun and backups and backups.can_restore and needs_rerun(completion)):
                self._memory.release_full_masks([each.allocation for each in touched] if footprint else None)
                return completion
            backups.restore()
        self._dispatches -= 1
        hooks = DispatchHooks(observer=observer, switch_at=switch_at, probes=probes, interrupt=interrupt)
        hooks.update({"progress": progress, "footprint": footprint})
        return self.dispatch(module, launch, again, **hooks)

    def _bind_regions(self, dispatch: Any) -> tuple[bytes, list[Owner]]:
        """The result must be kept for as long as the dispatch points to it."""
        table, regions = bound = self._memory.regions()
        dispatch.regions = ctypes.cast(ctypes.c_char_p(table), ctypes.c_void_p).value
        dispatch.region_count = len(regions)
        return bound

    def _resident_workgroups(self, module: LoadedModule, launch: Launch) -> int:
        units = self.compute_units or isa.TARGETS[module.code.target].compute_units
        return units * abi.workgroups_per_unit(launch, isa.TARGETS[module.code.target])

    def _own_memory(self, name: str, size: int) -> Allocation:
        if (name, size) not in self._own:
            self._own[name, size] = self.allocate(size, name)
        return self._own[name, size]

    def _open_hostcall(self, launch: Launch, resident: int) -> tuple[Hostcall | None, dict[str, int]]:
        """The server and its hidden argument, for a kernel that has one."""
        if all(each.value_kind != "hidden_hostcall_buffer" for each in launch.kernel.hidden_args):
            return None, {}
        packets = 1 << (min(resident, prod(launch.workgroups)) * launch.waves_per_workgroup).bit_length()
        buffer = self._own_memory("the hostcall buffer", buffer_size(packets))
        block = self._memory.block(buffer)
        block.tool = block.silent = True  # printing orders nothing, and its lock-free stacks are no races
        self._memory.changed(block)
        if self._heap is None and any(
            each.value_kind == "hidden_heap_v1" for each in launch.kernel.hidden_args
        ):
            self._heap = DeviceHeap(self._memory)
        host = Hostcall(self.view(buffer.address, buffer.size), buffer.address, packets, self._heap)
        return host, {
            "hostcall_buffer": buffer.address,
            "heap_v1": self._heap.state_address if self._heap else 0,
        }

    def _set_up(self, module: LoadedModule, launch: Launch, services: dict[str, int]) -> Any:
        """Writes the arguments and the packet, and gives the Dispatch that points to them."""
        scratch = abi.scratch_bytes(launch, self.stack_bytes)
        packet = self._own_memory("the dispatch packet", abi.PACKET_BYTES).address
        places = {"queue_ptr": packet + abi.QUEUE_OFFSET, "multigrid_sync_arg": packet + abi.GRID_OFFSET}
        arguments = abi.kernarg(launch, services | places)
        kernarg = self._own_memory("the kernel arguments", len(arguments)).address
        self.write(kernarg, arguments)
        self.write(packet, abi.packet(launch, scratch, module.image.address, kernarg))
        values = {"dispatch_ptr": packet, "kernarg_segment_ptr": kernarg, "dispatch_id": self._dispatches}
        self._dispatches += 1
        dispatch = abi.first_state(launch, scratch, arguments, values | places)
        dispatch.image, dispatch.image_size = module.image.address, module.code.image_size
        dispatch.garbage_mask = (1 << self.garbage_bits) - 1
        return dispatch


def _on_one_thread(schedule: Schedule, completion: Completion, seconds: float) -> Schedule | None:
    """For the rerun of a dispatch that took so long; None if it had one thread, or a limit is in the way."""
    if completion.threads == 1 or completion.stop in _LIMITS:
        return None
    if schedule.seconds is None:
        return replace(schedule, threads=1)
    left = schedule.seconds - seconds
    return replace(schedule, threads=1, seconds=left) if left > 2 * completion.threads * seconds else None


def _apply_schedule(
    dispatch: Any, schedule: Schedule, launch: Launch, resident: int, communicates: bool
) -> int:
    """Gives the number of threads."""
    total = prod(launch.workgroups)
    count = total if schedule.workgroups is None else max(min(total, schedule.workgroups), 0)
    threads = max(min(schedule.threads, count), 1)
    dispatch.workgroups, dispatch.capacity, dispatch.threads = count, resident, threads
    window = _HOSTILE_WINDOW if schedule.hostile else _FIRST_WINDOW
    dispatch.first_window = min(window, dispatch.capacity) if threads == 1 or communicates else 1
    dispatch.seed = (schedule.seed + 1) * 0x9E3779B97F4A7C15
    dispatch.hostile = schedule.hostile and not schedule.late  # both would deliver the same load
    if delay := schedule.delay:
        dispatch.first_window = min(_DELAY_WINDOW, dispatch.capacity)
        dispatch.wave_order, dispatch.delayed = WaveOrder.DELAYED, delay.site
        dispatch.release = schedule.seed % len(Release)
    elif (order := schedule.order) and order.lockstep:
        dispatch.first_window = min(_HOSTILE_WINDOW, dispatch.capacity)
        dispatch.wave_order = WaveOrder.LOCKSTEP
    elif order:
        dispatch.first_window = 1
        dispatch.wave_order = WaveOrder.DESCENDING if order.last_wave_first else WaveOrder.ASCENDING
        if order.last_workgroup_first and count:
            dispatch.reversed_run = ceil(count / ceil(count / min(_LONGEST_RUN, resident)))
            # A GPU starts workgroups in order. With this much more room, what ends in that order ends here.
            dispatch.capacity += dispatch.reversed_run
    return threads
