"""A run of the fuzzer, as a table and as JSON."""

import json
from typing import Any

from sharkbench.fuzzing.campaign import Campaign
from sharkbench.fuzzing.findings import FindingsFolder, FuzzFinding
from sharkbench.machine.environment import environment
from sharkbench.report.files import SCHEMA
from sharkbench.report.table import NOTHING, Table
from sharkbench.request.commands import as_flags
from sharkbench.text import counted

# What became of the programs that the compiler was given.
STATES = {
    "ok": "ok",
    "unproven": "unproven",
    "compiled": "only compiled",
    "new": "with a new cause",
    "known": "with a known cause",
    "ill-conditioned": "too ill-conditioned to judge",
}


def status_of(finding: FuzzFinding) -> str:
    words = ["wrong" if finding.status == "wrong" else f"failed at {finding.stage}"]
    words += ["before IREE"] * (finding.fault != "iree") + ["unconfirmed"] * (not finding.is_confirmed)
    return ", ".join(words + ["not fully reduced"] * (not finding.is_reduced))


def _since(finding: FuzzFinding) -> str:
    return finding.first_bad or ("none good" if finding.bisected else NOTHING)


def campaign_table(campaign: Campaign, folder: FindingsFolder) -> Table:
    states = campaign.states
    found = [(folder.findings[each], folder.folders[each]) for each in campaign.new]
    rows = [[path.name, status_of(each), str(each.ops or NOTHING), _since(each)] for each, path in found]
    ran = ", ".join(f"{states[name]} {words}" for name, words in STATES.items() if states[name])
    remarks = [f"{path.name}: {each.cause}" for each, path in found]
    remarks.append(f"{counted(campaign.programs, 'program')} in {campaign.seconds:.0f} s{f': {ran}' * bool(ran)}.")
    remarks += [f"{states['skipped']} more skipped, as likely to show a known cause."] * bool(states["skipped"])
    remarks += [f"{states['not captured']} more not captured."] * bool(states["not captured"])
    if found:
        verdict = f"{counted(len(found), 'new finding')}. Each has a REPORT.md in its folder, under {folder.root}"
    else:
        verdict = "Nothing new was found." + f" Met again: {counted(len(campaign.met_again), 'finding')}." * bool(
            campaign.met_again
        )
    title = f"fuzz --seed {campaign.seed} {as_flags(campaign.options)}, on IREE {campaign.toolchain.get('version')}"
    return Table(title, ["finding", "status", "ops", "first bad"], rows, remarks, verdict)


def campaign_json(campaign: Campaign, folder: FindingsFolder) -> str:
    def entry(finding_id: str) -> dict[str, Any]:
        finding = folder.findings[finding_id]
        own = {"id": finding_id, "reproducer": str(folder.folders[finding_id].absolute()), "hits": finding.hits}
        return own | finding.model_dump(exclude={"triggers", "symptom"})

    document = {
        "schema": SCHEMA,
        "programs": campaign.programs,
        "findings": list(map(entry, campaign.new)),
        "known": list(map(entry, sorted(campaign.met_again))),
        "seed": campaign.seed,
        "seconds": campaign.seconds,
        "options": campaign.options,
        "toolchain": campaign.toolchain,
        "states": {name: count for name, count in sorted(campaign.states.items()) if name != "late"},
        "rewrites": dict(sorted(campaign.rewrites.items())),
        "not_captured": dict(campaign.not_captured.most_common()),
        "ill_conditioned": campaign.ill_conditioned,
        "environment": environment(),
    }
    return json.dumps(document, indent=1) + "\n"
