"""`wavesan doctor`: what works on this machine, and with a FILE, what can be done with it."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from cdna.device import DeviceError
from wavesan.build import build_id, tool_versions
from wavesan.commands import options
from wavesan.errors import about, counted, listed
from wavesan.execution import runner
from wavesan.execution.input_file import InputFile
from wavesan.recipe.files import Folder
from wavesan.recipe.job import EXACT, RECORD_REPLAY, prepare
from wavesan.recipe.model import DeviceName, Recipe
from wavesan.recipe.tomlfile import choose
from wavesan.report.model import Policy
from wavesan_support.cache import cache_folder
from wavesan_support.commandline import ExitCode, JsonFlag, print_json, print_table

Row = tuple[str, str, str]  # what was looked at; ok, absent, limited or FAILED; a sentence


def doctor(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="An object, source file or recipe.")] = None,
    device: options.DeviceChoice = None,
    seconds: Annotated[
        float, Option(metavar="N", min=0, help="For how long --device hip starts new cases on the GPU.")
    ] = 300,
    json: JsonFlag = False,
) -> int:
    """Check the tools and devices of this machine.

    The devices get the health check of `wavesan matrix`. A machine with no GPU is healthy unless
    --device hip asks for one. That also tests the GPU with corpus kernels under each engine, and writes
    the results to a file. With a FILE, also says what each way of checking can do with it.
    """

    with about(""):
        wanted = device and DeviceName(choose(device, DeviceName, "--device"))
    about_file = _file(file) if file else []
    versions = ", ".join(f"{tool} {version}" for tool, version in tool_versions().items())
    rows = [("versions", "ok", f"{versions}, Python {sys.version.split()[0]}, build {build_id()}"), _cache()]
    rows += [*(_gpu_test(seconds) if wanted is DeviceName.HIP else _devices(required=False)), *about_file]
    healthy = all(state != "FAILED" for _, state, _ in rows)
    if json:
        checks = [{"name": name, "state": state.lower(), "detail": detail} for name, state, detail in rows]
        print_json({"healthy": healthy, "checks": checks})
    else:
        print_table([("check", "state", "detail"), *rows])
    return ExitCode.OK if healthy else ExitCode.ERROR


def _cache() -> Row:

    folder = cache_folder("")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return (
            "cache",
            "limited",
            f"{folder}: {error.strerror}, so every run compiles anew; set WAVESAN_CACHE.",
        )
    return "cache", "ok", str(folder)


def _gpu_test(seconds: float) -> list[Row]:
    from wavesan.devices import access, gpu_test  # noqa: PLC0415 (would slow every command's start)

    with suppress(DeviceError):  # the health check says what is wrong, but cannot wait for the self-test
        access.require_usable_gpu()
    rows = _devices(required=True)
    if any(state != "ok" for _, state, _ in rows):
        return rows
    return rows + gpu_test.run_gpu_test(seconds)


def _devices(required: bool) -> list[Row]:
    from wavesan.devices import gpus, health  # noqa: PLC0415 (would slow every command's start)

    def busy() -> None:
        raise BlockingIOError

    unwell = "FAILED" if required or Path("/dev/kfd").exists() else "absent"
    rows = [
        (f"emulator: {each.name}", "ok" if each.ok else "FAILED", each.detail)
        for each in health.probe_emulator()
    ]
    for gpu in gpus.visible_gpus():
        try:
            with gpus.turn_on([gpu], busy):
                probes = health.probe_gpu(gpu)
            rows += [
                (f"GPU {gpu.name}: {each.name}", "ok" if each.ok else unwell, each.detail) for each in probes
            ]
        except BlockingIOError:
            rows.append((f"GPU {gpu.name}", "limited", "Another wavesan is using it, so it was not probed."))
        except DeviceError as error:
            rows.append((f"GPU {gpu.name}", unwell, str(error)))
    return rows


def _file(file: Path) -> list[Row]:
    if file.suffix.lower() == ".toml":
        job = runner.load_job(file)
        with about(str(file)):
            runner.validate(job)
        return [(str(file), "ok", "The recipe is valid.")]
    recipe = Recipe(object=str(file), policy=Policy.LENIENT)
    rows = []
    for source, kernels in InputFile(prepare(recipe, Folder())).select(()):
        code = source.code
        facts = [
            code.target,
            f"{counted(len(kernels), 'kernel')} ({listed([each.name[:60] for each in kernels], 3)})",
        ]
        facts.append(
            "with source lines" if code.has_lines else "no source lines (compile with -gline-tables-only)"
        )
        facts += [f"patched for {source.carried_engine}"] * bool(source.carried_engine)
        rows.append((f"object {code.sha256[:12]}", "ok", ", ".join(facts)))
    for engine in (EXACT, RECORD_REPLAY):
        report = runner.run(prepare(msgspec.structs.replace(recipe, engine=engine), Folder()))
        state = "FAILED" if report.verdict == "error" else "limited" if report.gaps else "ok"
        detail = (
            f"It can watch all {counted(report.coverage.sites, 'site')}." if state == "ok" else report.reason
        )
        rows.append((engine, state, detail))
    return rows
