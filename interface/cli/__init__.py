"""The `beliefkit` command."""

import typer

from beliefkit.cli import inspecting, learning, solving
from beliefkit.cli.terminal import plain_messages

app = typer.Typer(
    help="Solve, simulate, learn and check MDPs and POMDPs.",
    epilog="Try: beliefkit solve tiger --horizon 6",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in {
    "solve": solving.solve,
    "simulate": solving.simulate,
    "learn": learning.learn,
    "check": inspecting.check,
    "convert": inspecting.convert,
    "list": inspecting.catalogue,
}.items():
    app.command(name)(plain_messages(command))


def main() -> None:
    app(prog_name="beliefkit")
