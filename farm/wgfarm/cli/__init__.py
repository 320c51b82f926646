"""The `wgfarm` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
import traceback

import typer

from wgfarm.cli import hosts, packages, reports, running, tuning
from wgfarm_kernels.errors import WgfarmError

app = typer.Typer(
    help="Tests and tunes WebGPU kernel packages on unlike GPUs. Start with: wgfarm run",
    epilog="Exit status: 0 fine, 1 findings, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for command in (
    *(hosts.devices, running.run, running.jobs, running.cancel, running.resume),
    *(reports.results, tuning.recommend, tuning.export, reports.compare),
    *(packages.check, packages.explain, packages.refresh),
    *(hosts.head, hosts.join, hosts.stop, hosts.merge, hosts.dashboard),
):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="wgfarm")
    except (WgfarmError, OSError) as error:
        from wgfarm.cli.output import say

        say(f"error: {error}")
        sys.exit(2)
    except Exception:
        # Python's own status, 1, would read as a finding.
        traceback.print_exc()
        sys.exit(2)
