"""`sharkbench doctor`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sharkbench.cli.console import BAD_REQUEST, command
from sharkbench.text import printable


def doctor(
    json_file: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Also writes this as JSON.")] = None,
    support: Annotated[bool, typer.Option("--support", help="Shows which combinations are valid instead.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Shows tracebacks.")] = False,
) -> None:
    """Show versions and devices, and what to install for whatever is missing."""
    with command(verbose):
        from sharkbench.doctor import diagnose
        from sharkbench.machine.environment import environment
        from sharkbench.report.files import SCHEMA
        from sharkbench.report.support import all_limits, support_markdown

        if support:
            print(support_markdown())
            return
        findings = diagnose()
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            fix = f". {finding.fix}" if finding.fix else ""
            print(printable(f"{'PROBLEM' if finding.fix else 'ok':7}  {finding.subject:{width}}  {finding.state}{fix}"))
        print("Which targets, precisions, captures and engines go together: sharkbench doctor --support")
        if json_file:
            document = {
                "schema": SCHEMA,
                "environment": environment(),
                "findings": list(map(asdict, findings)),
                "limits": list(map(asdict, all_limits())),
            }
            json_file.write_text(json.dumps(document, indent=1) + "\n")
        if any(finding.fix for finding in findings):
            raise typer.Exit(BAD_REQUEST)
