"""What the pytest plugin does once it is wanted: a report for each test, and one for the session."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import msgspec
import pytest

from engines.gaps import GapKind
from wavesan.commands.run import report_file
from wavesan.errors import UsageError, counted
from wavesan.frontend import messages, startup
from wavesan.frontend.missing import missing_part
from wavesan.recipe.files import write_whole
from wavesan.recipe.job import Job
from wavesan.recipe.model import Expect
from wavesan.report.formats import as_json
from wavesan.report.model import Policy, Report, Reports, Verdict, merged, worst
from wavesan.report.run_result import RunResult
from wavesan.report.text import Style, render_report
from wavesan.report.verdict import conclude, dispatch_gaps
from wavesan.server.python.local import LocalServer
from wavesan.triton.emulation import Emulation, check_names, job_of

_EMULATION: pytest.StashKey[tuple[Emulation, Job]] = pytest.StashKey()
_SHOWN: pytest.StashKey[Report] = pytest.StashKey()  # what has been reported of a test so far
_FINAL: pytest.StashKey[Report] = pytest.StashKey()
_OUTSIDE = "outside the tests"
_WARNINGS_SHOWN = 10


class WavesanSession:
    """A pytest plugin. Under pytest-xdist each worker has one, and the controller's gathers their reports."""

    def __init__(self, config: pytest.Config, options: dict[str, Any], every_test: bool) -> None:
        self._config, self._everything = config, bool(options.pop("all", False))
        self._halts = bool(options.pop("halt_on_first", False))
        self._expected, file = options.pop("expect_dispatches", None), options.pop("report", None)
        self._settings = {"kernels": options.pop("kernel", None), **options}
        # Under `wavesan run`, the GPU is that command's, and so are the checks of the unmarked tests.
        self._every_test = every_test and (not startup.started or LocalServer.of_torch is not None)
        try:
            self._job = job_of(self._settings)
            self._file = file and report_file(config.invocation_params.dir / file)
        except UsageError as error:
            raise pytest.UsageError(f"wavesan: {error}") from None
        if self._every_test and not startup.started:
            LocalServer(self._job).serve_torch()
        self._reports: list[Report] = []
        self._whole: Reports | None = None
        self._tests = 0

    def emulating(self, item: pytest.Item) -> Iterator[None]:
        """The body of the fixture around a test."""
        marks = list(item.iter_markers("wavesan"))
        if not marks and not self._every_test:
            yield
            return
        settings = {name: value for mark in reversed(marks) for name, value in mark.kwargs.items()}
        check_names(settings)
        job = job_of(self._settings | settings) if settings else self._job
        with Emulation(job).active(explicit=bool(marks)) as emulation:
            item.stash[_EMULATION] = emulation, job
            yield
        report = self._report_on(item)
        del item.stash[_EMULATION]
        if report:
            item.stash[_FINAL], shown = report, item.stash.get(_SHOWN, None)
            if report.errors and len(report.errors) > len(shown.errors if shown else ()):
                self._fail(item, report)  # a fixture has launched a faulty kernel

    def _report_on(self, item: pytest.Item) -> Report | None:
        """None for a test that gave wavesan nothing to check, and did not have to."""
        if _EMULATION not in item.stash:
            return None
        emulation, job = item.stash[_EMULATION]
        if item.get_closest_marker("wavesan") and not emulation.launches:
            return msgspec.structs.replace(emulation.report(), name=item.nodeid)
        return _report(item.nodeid, job, emulation.result)

    def _render(self, report: Report) -> str:
        return render_report(report, Style(colour=False, everything=self._everything))

    def _fail(self, item: pytest.Item, report: Report) -> None:
        if self._halts and report.errors:
            item.session.shouldfail = "wavesan stopped at its first error"
        pytest.fail(f"wavesan: {report.reason}\n\n{self._render(report)}", pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            result = yield
        except (Exception, pytest.fail.Exception) as error:
            self._name_missing_part(error)
            # A fault is the likely reason for a wrong result, so show it beside the test's own failure.
            if (report := self._report_on(item)) and report.verdict is not Verdict.PASS:
                item.stash[_SHOWN] = report
                item.add_report_section("call", "wavesan", self._render(report))
            raise
        if report := self._report_on(item):
            item.stash[_SHOWN] = report
            if report.exit_code:
                self._fail(item, report)
        return result

    def pytest_exception_interact(self, node: object, call: pytest.CallInfo[Any]) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            self._name_missing_part(call.excinfo.value)

    def _name_missing_part(self, error: BaseException) -> None:
        if self._every_test and LocalServer.of_torch and (what := missing_part(error)):
            LocalServer.of_torch.client.tell(messages.Unsupported(what))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        outcome = yield
        if outcome.when == "teardown" and _FINAL in item.stash:
            outcome.wavesan = msgspec.json.encode(item.stash[_FINAL])  # pytest-xdist sends it on
            del item.stash[_FINAL]
        return outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._tests += report.when == "teardown"
        self._gather(vars(report).get("wavesan"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._gather(getattr(node, "workeroutput", {}).get("wavesan"))

    def _gather(self, encoded: bytes | None) -> None:
        if encoded and not hasattr(self._config, "workerinput"):
            self._reports.append(msgspec.json.decode(encoded, type=Report))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        server = LocalServer.of_torch if self._every_test else None
        outside = server and _report(_OUTSIDE, self._job, server.collect().result)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["wavesan"] = outside and msgspec.json.encode(outside)
            return
        self._reports += [outside] if outside else []
        if not (self._reports or (self._tests and self._every_test)):
            return
        whole = merged(self._reports, self._problems())
        if whole.problems:
            mild = self._job.recipe.policy is Policy.LENIENT
            verdicts = [each.verdict for each in self._reports] + [
                Verdict.WARN if mild else Verdict.NOT_CHECKED
            ]
            whole = msgspec.structs.replace(whole, verdict=worst(verdicts))
        self._whole = whole
        unattributed = any(each.exit_code for each in self._reports if each.name == _OUTSIDE)
        if session.exitstatus == pytest.ExitCode.OK and (
            unattributed or (whole.problems and whole.verdict.exit_code)
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._file:
            write_whole(self._file, as_json(whole).encode())

    def _problems(self) -> list[str]:
        """The gaps of the session as a whole."""
        dispatches = [each for report in self._reports for each in report.dispatches if each.intended]
        recipe = msgspec.structs.replace(self._job.recipe, expect=Expect(dispatches=self._expected))
        gaps = dispatch_gaps(recipe, dispatches, static=False)
        coverages = [report.coverage for report in self._reports]
        sites = sum(each.sites for each in coverages)
        if not (gaps or dispatches):
            gaps = [GapKind.NO_TRITON_LAUNCH.gap()]
        elif sites and not any(each.sites_executed or each.records for each in coverages):
            gaps.append(GapKind.NO_SITE_EXECUTED.gap(sites=counted(sites, "site")))
        return [gap.text for gap in gaps]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if (whole := self._whole) is None:
            return
        terminalreporter.section("wavesan")
        warned = [each for each in whole.reports if each.verdict is Verdict.WARN and each.name != _OUTSIDE]
        shown = warned if self._everything else warned[:_WARNINGS_SHOWN]
        for report in (*shown, *(each for each in whole.reports if each.name == _OUTSIDE)):
            if report.verdict is not Verdict.PASS:
                terminalreporter.line(f"{report.name}\n{self._render(report)}\n")
        if len(shown) < len(warned):
            terminalreporter.line(f"--wavesan-all shows {len(warned) - len(shown):,} more tests' warnings.")
        terminalreporter.line(_summary(whole))


def _report(name: str, job: Job, result: RunResult) -> Report | None:
    """Whether each of the intended kernels ran, and had work, is a question for the whole session."""
    launched = any(each.intended for each in result.dispatches)
    if not (launched or result.gaps or result.failure or any(result.findings())):
        return None
    recipe = msgspec.structs.replace(job.recipe, name=name, kernels=())
    return conclude(recipe, replace(result, may_idle=True), job.suppressions)


def _summary(whole: Reports) -> str:
    tests = Counter(each.verdict for each in whole.reports if each.name != _OUTSIDE)
    launches = sum(each.count for report in whole.reports for each in report.dispatches)
    verdicts = ", ".join(f"{tests[verdict]:,} {verdict}" for verdict in Verdict if tests[verdict])
    parts = (
        [f"{counted(launches, 'launch')} in {counted(tests.total(), 'test')} ({verdicts})."] if tests else []
    )
    return " ".join([f"wavesan: {whole.verdict}:", *parts, *whole.problems])
