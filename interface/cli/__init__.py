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
app.command("solve")(plain_messages(solving.solve))
app.command("simulate")(plain_messages(solving.simulate))
app.command("learn")(plain_messages(learning.learn))
app.command("check")(plain_messages(inspecting.check))
app.command("convert")(plain_messages(inspecting.convert))
app.command("list")(plain_messages(inspecting.catalogue))


def main() -> None:
    app(prog_name="beliefkit")
