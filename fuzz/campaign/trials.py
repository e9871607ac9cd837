"""Chooses a workload's mutants, makes them, and has each one classified in a bounded process."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from cdna.codeobject import CodeObject
from engines.sites import Sites, discover
from fuzz.campaign import oracle
from fuzz.campaign.equivalence import idle_waits
from fuzz.campaign.oracle import Control, Ruling, Truth
from fuzz.campaign.spec import Campaign, Workload
from fuzz.faults.catalogue import InjectedFault, faults_at
from fuzz.faults.mutants import Mutant, find_mutants, inject
from patcher.manifest import Change, read_manifest
from wavesan.errors import UsageError
from wavesan.recipe.files import write_whole
from wavesan.recipe.model import Recipe
from wavesan_support import bounded

CONTROL = "control"


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """One mutant of one workload, and the truth about it."""

    workload: str
    id: str
    fault: InjectedFault
    kernel: str
    offset: int
    instruction: str
    flags: bool  # its kernel orders accesses by flags
    truth: Truth
    reason: str
    schedule: int  # the one that showed it, counted from the campaign's seed


@dataclass(frozen=True)
class PreparedWorkload:
    """A workload whose control has been run."""

    campaign: Campaign
    workload: Workload
    folder: Path  # for its objects and rulings
    code: CodeObject
    sites: Mapping[str, Sites]  # of the kernels that it launches
    control: Control

    @classmethod
    def set_up(cls, campaign: Campaign, workload: Workload, folder: Path) -> PreparedWorkload:
        recipe = workload.install(folder / f"{CONTROL}.hsaco", workload.data)
        # More schedules than for a mutant, so that a buffer is not taken for stable by chance.
        tried = oracle.schedules(campaign.seed, 2 * campaign.judge_schedules)
        run = bounded.call(partial(oracle.examine_control, recipe, workload.folder, tried), _limits(campaign))
        if run.value is None or run.value.failure:
            why = run.value.failure if run.value else f"Its run {run.reason}."
            raise UsageError(f"Workload {workload.name} fails with no fault injected. {why}")
        code = CodeObject(workload.data)
        sites = {name: discover(code, code.kernel(name)) for name in run.value.executed}
        return cls(campaign, workload, folder, code, sites, run.value)

    def recipe(self, name: str) -> Recipe:
        """That of the control, or of a mutant by its id."""
        return self.workload.recipe_for(self.folder / f"{name}.hsaco")

    def mutants(self) -> Iterator[Mutant]:
        """The seed ranks each mutant alone, so a larger sample holds the smaller one."""
        campaign = self.campaign
        found = find_mutants(self.code, list(self.control.executed), campaign.faults).mutants
        ranked = sorted(
            found, key=lambda each: hashlib.sha256(f"{campaign.seed} {each.id}".encode()).digest()
        )
        for fault in InjectedFault:
            yield from [each for each in ranked if each.fault is fault][
                : campaign.sample_of(self.workload.name)
            ]

    def trial(self, mutant: Mutant) -> Trial:
        sites = self.sites[mutant.kernel]
        kept = self.folder / f"{mutant.id}.ruling"
        try:
            ruling = msgspec.json.decode(kept.read_bytes(), type=Ruling)
        except (OSError, msgspec.DecodeError):
            ruling = self._rule(mutant, sites)
            write_whole(kept, msgspec.json.encode(ruling))
        return Trial(
            workload=self.workload.name,
            id=mutant.id,
            fault=mutant.fault,
            kernel=mutant.kernel,
            offset=mutant.offset,
            instruction=mutant.instruction,
            flags=bool(sites.synchronizing),
            truth=ruling.truth,
            reason=ruling.reason,
            schedule=ruling.schedule,
        )

    def _rule(self, mutant: Mutant, sites: Sites) -> Ruling:
        edited = faults_at(sites, mutant.offset)[mutant.fault].keys()
        result = inject(self.code, mutant)
        if result.data is None:
            return Ruling(Truth.NOT_APPLIED, result.reason)
        # The validator has proved that nothing differs but what the manifest declares.
        if _declared(result.data) != {(mutant.kernel, address) for address in edited}:
            return Ruling(Truth.NOT_APPLIED, "The object does not hold exactly the intended edit.")
        recipe = self.workload.install(self.folder / f"{mutant.id}.hsaco", result.data)
        # Up to its first edited instruction, a mutant runs as its control does.
        nearby = {site.address for site in sites.in_block[sites.graph.locate(mutant.offset)[0].index]}
        witnesses = edited if mutant.offset in sites.at else nearby  # an s_nop leaves no event
        if witnesses and self.control.executed[mutant.kernel].isdisjoint(witnesses):
            return Ruling(Truth.NOT_REACHED)
        if (mutant.fault, mutant.offset) in idle_waits(sites.graph):
            return Ruling(Truth.EQUIVALENT, "On no path is more outstanding than the wait allows.")
        tried = oracle.schedules(self.campaign.seed, self.campaign.judge_schedules)
        flags = bool(sites.synchronizing)
        job = partial(
            oracle.classify_mutant, recipe, self.workload.folder, tried, self.control, mutant.kernel, flags
        )
        run = bounded.call(job, _limits(self.campaign))
        return run.value or Ruling(Truth.UNDECIDED, f"The oracle {run.reason}.")


def _declared(data: bytes) -> set[tuple[str, int]]:
    manifest = read_manifest(data)
    return {
        (kernel.name, address)
        for kernel in (manifest.kernels if manifest else ())
        for address, change in kernel.changes.items()
        if change in (Change.REPLACED, Change.DELETED)
    }


def _limits(campaign: Campaign) -> bounded.Limits:
    return bounded.Limits(seconds=campaign.timeout)
