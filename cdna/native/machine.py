"""Drives LLVM: IR to an object file, and an object file into this process."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cdna.native.types import CompileError


class Machine:
    """The host's code generator and linker. Code that it has linked stays for the life of the process."""

    def __init__(self) -> None:
        from llvmlite import binding  # noqa: PLC0415 (loading LLVM would slow every command's start)

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self._llvm = binding
        self._cpu = os.environ.get("WAVESAN_CPU") or binding.get_host_cpu_name()
        self._features = "" if os.environ.get("WAVESAN_CPU") else binding.get_host_cpu_features().flatten()
        self.identity = f"{binding.llvm_version_info} {self._cpu} {self._features}"
        wide = "+avx512f" in self._features or self._cpu == "x86-64-v4"
        self.vector_bits = 512 if wide else 256 if "+avx," in self._features or "v3" in self._cpu else 128
        self.lock = threading.RLock()
        self._target = self._new_target()
        self._linker = binding.create_mcjit_compiler(binding.parse_assembly(""), self._new_target())
        with suppress(RuntimeError):  # half-precision conversions that the processor lacks
            binding.load_library_permanently("libgcc_s.so.1")

    def _new_target(self) -> Any:
        target = self._llvm.Target.from_triple(self._llvm.get_process_triple())
        return target.create_target_machine(cpu=self._cpu, features=self._features, opt=2, jit=True)

    def compile(self, name: str, text: str) -> bytes:
        dump = Path(folder, name.replace("/", "_")[:200]) if (folder := os.getenv("WAVESAN_DUMP")) else None
        if dump:
            dump.parent.mkdir(parents=True, exist_ok=True)
            Path(f"{dump}.ll").write_text(text)
        try:
            module = self._llvm.parse_assembly(text)
            module.verify()
        except RuntimeError as error:
            raise CompileError(f"LLVM rejects {name}: {error}") from None
        module.triple, module.data_layout = self._target.triple, str(self._target.target_data)
        tuning = self._llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = False  # it costs much compile time, and `unrolled` is there to ask for it
        passes = self._llvm.create_pass_builder(self._target, tuning)
        passes.getModulePassManager().run(module, passes)
        if dump:
            Path(f"{dump}.s").write_text(self._target.emit_assembly(module.clone()))
        return bytes(self._target.emit_object(module))

    def link(self, code: bytes, symbols: list[str]) -> list[int]:
        """The addresses of an object's symbols. Equal names mean equal code, so it is linked once."""
        if not self._linker.get_function_address(symbols[0]):
            self._linker.add_object_file(self._llvm.ObjectFileRef.from_data(code))
            self._linker.finalize_object()
        return [self._linker.get_function_address(symbol) for symbol in symbols]


@cache
def machine() -> Machine:
    return Machine()


def vector_bits() -> int:
    """The width of the vector registers that code is compiled for."""
    return machine().vector_bits
