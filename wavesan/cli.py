"""The `wavesan` command."""

from wavesan.commands.cc import cc
from wavesan.commands.check import check
from wavesan.commands.compile import compile
from wavesan.commands.doctor import doctor
from wavesan.commands.fix import fix
from wavesan.commands.init import init
from wavesan.commands.matrix import matrix
from wavesan.commands.report import report
from wavesan.commands.run import run as run_program
from wavesan_support.commandline import new_app, run

app = new_app("Find races and missing waits in AMD GPU kernels, with or without a GPU.")
for command in (check, fix, init, report, matrix, doctor, compile):
    app.command()(command)
app.command("run", context_settings={"allow_interspersed_args": False})(run_program)
# With -h as an option, a compiler flag such as -shared would be read as a cluster of letters that holds it.
_PASSES_FLAGS_ON = {"allow_interspersed_args": False, "ignore_unknown_options": True}
app.command(context_settings={**_PASSES_FLAGS_ON, "help_option_names": ["--help"]})(cc)


def main() -> None:
    run(app)
