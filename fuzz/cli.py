"""The `fuzz` command. Each subcommand lives with the code that it drives."""

from fuzz.campaign.cli import campaign
from fuzz.corpus.command import run_corpus
from fuzz.faults.cli import inject
from fuzz.inputs.command import run_kernel
from fuzz.targets.command import HELP, run_target
from quarantine.store import StoreError
from wavesan_support.commandline import invoke, new_app, run

app = new_app("Test wavesan itself, and kernels, with generated inputs and injected faults.")
run_app = new_app("Run a fuzzer. Exits with 1 if it finds something.")
app.add_typer(run_app, name="run")

for name, summary in HELP.items():
    run_app.command(name, help=summary)(run_target)
run_app.command("corpus")(run_corpus)
run_app.command("kernel")(run_kernel)
app.command()(inject)
app.command()(campaign)


def selftest() -> int:
    """The test that a build must pass before it may use a GPU. Gives the exit code."""
    return invoke(app, ["run", "corpus"], "fuzz", (StoreError,))


def main() -> None:
    run(app, usage_errors=(StoreError,))
