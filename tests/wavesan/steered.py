"""Steers a correct kernel in every way at every site. None of that may give a witness, or stop the kernel."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from cdna.device import KernelSite, Schedule
from cdna.emulator import Emulator
from engines.sites import Class, Role, SiteSpace, discover
from fuzz.campaign.spec import Campaign, Workload, load_workloads
from wavesan.execution.executor import Executor
from wavesan.execution.input_file import InputFile
from wavesan.execution.launch_context import LaunchContext, LaunchNames
from wavesan.execution.launches import run_round
from wavesan.execution.witness import WitnessSearch
from wavesan.launch.steps import bind
from wavesan.recipe.files import Folder
from wavesan.recipe.job import prepare


def correct_cases(*globs: str) -> list[Workload]:
    return load_workloads(Campaign(cases=globs), Path("campaign.toml"))


def steerings(code, kernel, seeds: int) -> Iterator[Schedule]:
    """Each way alone, and then with each seed and a delay at one of the sites where waves synchronize."""
    sites = list(discover(code, kernel))
    at = {site.address: KernelSite(kernel.name, site.address) for site in sites}
    pauses = [it for it in sites if it.role in (Role.FLAG, Role.POLL) or it.kind in (Class.FENCE, Class.WAIT)]
    accesses = [site for site in sites if site.touches_memory and site.role is not Role.KERNARG]
    ways = []
    for site in accesses:
        ways += [Schedule(late=at[site.address])] * (site.space is SiteSpace.LDS)
        ways += [Schedule(stale=at[site.address])] * (site.may_touch_global and site.kind is Class.LOAD)
        ways += [Schedule(winner=at[site.address])] * (site.kind is Class.STORE)
    yield from ways
    for seed in range(1, seeds + 1):
        for index, site in enumerate(accesses):
            yield Schedule(seed + index, delay=at[site.address])
        for index, way in enumerate(ways if pauses else ()):
            yield replace(way, seed=seed + index, delay=at[pauses[(7 * seed + index) % len(pauses)].address])


def false_witnesses(workload: Workload, folder: Path, seeds: int) -> list[object]:
    job = prepare(workload.install(folder / "kernel.hsaco", workload.data), Folder(workload.folder))
    found, completions = [], []

    def search_and_run(device, module, launch, usual):
        def dispatch(schedule):
            completions.append(device.dispatch(module, launch, schedule))
            return completions[-1]

        names = LaunchNames(module.code, launch, device, LaunchContext())
        search = WitnessSearch(device, module.code, launch, names, usual, dispatch)
        found.extend(filter(None, map(search.witness_under, steerings(module.code, launch.kernel, seeds))))
        return dispatch(usual)

    executor, steps = Executor(job, dispatcher=search_and_run), bind(job, InputFile(job))
    with closing(Emulator()) as device, run_round(executor, steps, device, Schedule()) as done:
        assert all(check.matches for check in done.compare_outputs())
    return [*found, *(each.reason for each in completions if not each.finished)]
