"""`sharkbench doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sharkbench.cli import options
from sharkbench.cli.console import BAD_REQUEST
from sharkbench.text import printable


@options.takes()
def doctor(
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also writes this as JSON.")] = None,
    support: Annotated[bool, typer.Option("--support", help="Shows which combinations are valid instead.")] = False,
) -> None:
    """Show versions and devices, and what to install for whatever is missing."""
    from sharkbench.doctor import diagnose
    from sharkbench.machine.environment import environment
    from sharkbench.report.files import SCHEMA
    from sharkbench.report.support import all_limits, support_markdown

    if support:
        print(support_markdown())
        return
    diagnoses = diagnose()
    width = max(len(each.subject) for each in diagnoses)
    for each in diagnoses:
        fix = f". {each.fix}" if each.fix else ""
        print(printable(f"{'PROBLEM' if each.fix else 'ok':7}  {each.subject:{width}}  {each.state}{fix}"))
    print("Which targets, precisions, captures and engines go together: sharkbench doctor --support")
    if json_file:
        document = {
            "schema": SCHEMA,
            "environment": environment(),
            "findings": list(map(asdict, diagnoses)),
            "limits": list(map(asdict, all_limits())),
        }
        json_file.write_text(json.dumps(document, indent=1) + "\n")
    if any(each.fix for each in diagnoses):
        raise typer.Exit(BAD_REQUEST)
