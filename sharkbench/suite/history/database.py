"""Runs and their outcomes in SQLite. Each write is one transaction, so a killed run loses nothing that it saved."""

import json
import os
import shlex
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from pydantic import TypeAdapter

from sharkbench.errors import RequestError
from sharkbench.store.cache import Cache
from sharkbench.store.records import Files
from sharkbench.suite.history.blobs import BlobStore
from sharkbench.suite.night import Night, Outcome, Planned, Signals
from sharkbench.suite.privacy import redacted_night, redacted_outcome, redacted_planned
from sharkbench.suite.transfer import blobs_in

SCHEMA_VERSION, APPLICATION_ID = 1, 0x5348524B
DATABASE_FILE, SUFFIXES = "history.sqlite", (".sqlite", ".sqlite3", ".db")
# Of each series, so many of the latest runs keep their Artifacts and raw samples. So does every baseline.
WHOLE_RUNS = 7
FIGURES = (*Signals.model_fields, "speedup", "low", "high")
SCHEMA = (
    """CREATE TABLE nights (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, machine TEXT NOT NULL, suite TEXT NOT NULL,
        series TEXT NOT NULL, shard TEXT NOT NULL, started TEXT NOT NULL, finished INTEGER NOT NULL,
        accepted INTEGER NOT NULL, document BLOB NOT NULL, plan BLOB NOT NULL)""",
    f"""CREATE TABLE outcomes (
        night INTEGER NOT NULL REFERENCES nights ON DELETE CASCADE, case_id TEXT NOT NULL, state TEXT NOT NULL,
        basis TEXT NOT NULL, worse INTEGER NOT NULL, whole INTEGER NOT NULL, {", ".join(FIGURES)},
        PRIMARY KEY (night, case_id)) WITHOUT ROWID""",
    """CREATE TABLE documents (
        night INTEGER NOT NULL REFERENCES nights ON DELETE CASCADE, case_id TEXT NOT NULL, document BLOB NOT NULL,
        PRIMARY KEY (night, case_id))""",
)
# For each Case, the first run that built it since the last accepted run that had it.
# One that was only compiled has no Artifact to race.
BASELINES = """
    WITH own AS (SELECT number, id, started, accepted FROM nights WHERE finished AND machine = ? AND suite = ?),
    since AS (
        SELECT case_id, MAX(started) AS time FROM own JOIN outcomes ON night = number WHERE accepted GROUP BY case_id)
    SELECT case_id, basis, id, MIN(started) FROM own JOIN outcomes ON night = number LEFT JOIN since USING (case_id)
    WHERE basis != '' AND (state != 'compiled' OR NOT ?) AND started >= COALESCE(time, '')
    GROUP BY case_id, basis
"""
RECENT = f"""
    SELECT id FROM (
        SELECT id, TOTAL(finished) OVER (PARTITION BY series, shard ORDER BY started DESC) - finished AS later
        FROM nights)
    WHERE later < {WHOLE_RUNS}
"""
TROUBLED = "(state != 'ok' OR speedup < 1)"
_PLAN = TypeAdapter(list[Planned])


def history_file(place: Path | None = None) -> Path:
    """The database's path. `place` is a folder or the database itself, and by default the user's history."""
    named = place or os.environ.get("SHARKBENCH_HISTORY") or Path(platformdirs.user_data_dir("sharkbench"), "history")
    place = Path(named).expanduser().absolute()
    is_file = place.is_file() or (place.suffix.lower() in SUFFIXES and not place.is_dir())
    return place if is_file else place / DATABASE_FILE


@contextmanager
def open_history(
    place: Path | None = None, must_exist: bool = False, is_temporary: bool = False
) -> Iterator["History"]:
    path = history_file(place)
    if (is_new := not path.exists()) and _blobs_beside(path).files():
        raise _lost(path, "is gone")
    if must_exist and is_new:
        raise RequestError(f"There is no history at {path}. Run sharkbench nightly, or set SHARKBENCH_HISTORY.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=600, isolation_level=None)) as connection:
            yield History(connection, path, is_new, is_temporary)
    except (sqlite3.DatabaseError, zlib.error) as error:
        raise RequestError(
            f"The history {path} cannot be used: {error}. Make room, restore it, or set SHARKBENCH_HISTORY elsewhere."
        ) from error


class History:
    def __init__(self, connection: sqlite3.Connection, path: Path, is_new: bool, is_temporary: bool) -> None:
        self._connection, self.path, self.blobs = connection, path, _blobs_beside(path)
        self.is_temporary = is_temporary
        # It is made with the tables, so it also tells a database that was emptied from a fresh file of `mktemp`.
        self._locks = path.with_name(f"{path.name}.running")
        connection.execute("PRAGMA foreign_keys = ON")
        if self._is_blank():
            with self.writing():
                if not is_new and self._is_blank() and (self._locks.exists() or self.blobs.files()):
                    raise _lost(path, "is empty")
                for statement in SCHEMA * self._is_blank():
                    connection.execute(statement)
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            self._locks.mkdir(exist_ok=True)
        if self._one("PRAGMA application_id") != APPLICATION_ID:
            raise RequestError(f"{path} is another program's database. Set SHARKBENCH_HISTORY to a folder of its own.")
        if (version := self._one("PRAGMA user_version")) > SCHEMA_VERSION:
            raise RequestError(
                f"{path} has schema version {version}, and this sharkbench reads up to {SCHEMA_VERSION}. Upgrade it."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction. It admits one writer at a time, which also guards the kept files."""
        if self._connection.in_transaction:
            yield
            return
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def lock_of(self, night: Night) -> filelock.BaseFileLock:
        """The lock that a run holds until it ends."""
        return filelock.FileLock(self._locks / night.id, blocking=False)

    def nights(self, **wanted: object) -> list[Night]:
        """Lists runs, the oldest first. `wanted` names values of columns, and None stands for any."""
        wanted = {column: value for column, value in wanted.items() if value is not None}
        where = "".join(f" AND {column} = :{column}" for column in wanted)
        rows = self._connection.execute(f"SELECT document FROM nights WHERE 1{where} ORDER BY started, id", wanted)
        return [Night.model_validate(_unpacked(document)) for (document,) in rows]

    def plan(self, night: Night) -> list[Planned]:
        """All Cases of its suite, also those of other shards."""
        return _PLAN.validate_python(_unpacked(self._one("SELECT plan FROM nights WHERE id = ?", night.id)))

    def outcomes(self, night: Night, only: set[str] | None = None) -> dict[str, Outcome]:
        """By Case id, and redacted: an earlier sharkbench stored the user's texts and paths."""
        query = "SELECT case_id, documents.document FROM nights JOIN documents ON night = number WHERE id = ?"
        if only is None:
            rows = self._connection.execute(query, (night.id,))
        else:
            query += " AND case_id IN (SELECT value FROM json_each(?))"
            rows = self._connection.execute(query, (night.id, json.dumps(list(only))))
        return {case_id: redacted_outcome(_outcome(document)) for case_id, document in rows}

    def outcome(self, night_id: str, case_id: str) -> Outcome:
        query = "SELECT documents.document FROM nights JOIN documents ON night = number WHERE id = ? AND case_id = ?"
        return _outcome(self._one(query, night_id, case_id))

    def troubled(self, night: Night) -> Iterator[Outcome]:
        """Its outcomes that may have left a reproducer."""
        query = f"SELECT case_id FROM nights JOIN outcomes ON night = number WHERE id = ? AND {TROUBLED}"
        for (case_id,) in self._connection.execute(query, (night.id,)).fetchall():
            yield self.outcome(night.id, case_id)

    def states(self, case_id: str) -> dict[str, str]:
        """A Case's state by the id of each finished run that has it, the oldest first."""
        # CROSS JOIN keeps this order of the tables, in which the primary key serves.
        query = "SELECT id, state FROM nights CROSS JOIN outcomes ON night = number WHERE finished AND case_id = ?"
        return dict(self._connection.execute(f"{query} ORDER BY started, id", (case_id,)))

    def baselines(self, machine: str, suite: str, ran: bool = False) -> dict[str, dict[str, str]]:
        """The id of a run, by Case and basis. With `ran`, only of those in which it ran."""
        found: dict[str, dict[str, str]] = {}
        for case_id, basis, night_id, _ in self._connection.execute(BASELINES, (machine, suite, ran)):
            found.setdefault(case_id, {})[basis] = night_id
        return found

    def figures(self, night: Night) -> list[tuple[Any, ...]]:
        """The `figures_of` each outcome, without reading its document."""
        columns = ", ".join(("case_id", "state", "worse", *FIGURES))
        query = f"SELECT {columns} FROM nights JOIN outcomes ON night = number WHERE id = ?"
        return self._connection.execute(query, (night.id,)).fetchall()

    def counts(self, night: Night) -> tuple[int, int, int]:
        """Counts its outcomes: all, those that are ok, and those that are worse."""
        sums = "COUNT(*), TOTAL(state = 'ok'), TOTAL(worse)"
        query = f"SELECT {sums} FROM nights JOIN outcomes ON night = number WHERE id = ?"
        total, passing, worse = self._connection.execute(query, (night.id,)).fetchone()
        return total, int(passing), int(worse)

    def add(self, night: Night, plan: list[Planned], outcomes: Iterable[Outcome] = ()) -> None:
        planned = _PLAN.dump_python(list(map(redacted_planned, plan)), mode="json", exclude_defaults=True)
        columns = (night.id, night.machine, night.suite, night.series, night.request.shard or "", night.started)
        row = (*columns, 0, 0, b"", zlib.compress(to_json_bytes(planned)))
        with self.writing():
            self._connection.execute(f"INSERT INTO nights VALUES (NULL{', ?' * len(row)})", row)
            self.save(night, outcomes)

    def save(self, night: Night, outcomes: Iterable[Outcome] = ()) -> None:
        with self.writing():
            state = (bool(night.finished), night.accepted, _packed(redacted_night(night)), night.id)
            self._connection.execute("UPDATE nights SET finished = ?, accepted = ?, document = ? WHERE id = ?", state)
            number = self._one("SELECT number FROM nights WHERE id = ?", night.id)
            for outcome in outcomes:
                self._put(number, outcome)

    def record(self, night: Night, outcome: Outcome, cache: Cache, bundles: Iterable[Files | None]) -> None:
        """Saves an outcome with its new files. That is one transaction, or another run could prune them."""
        if night.is_recorded:
            with self.writing():
                self.blobs.take_from(cache, bundles)
                self.save(night, [outcome])

    def remove(self, night: Night) -> None:
        self._connection.execute("DELETE FROM nights WHERE id = ?", (night.id,))

    def accept(self, night: Night) -> Night:
        """Makes it the baseline, which unmarks any later accepted run of its series."""
        with self.writing():
            for other in self.nights(series=night.series, shard=night.request.shard or "", accepted=True):
                if other.started > night.started:
                    self.save(other.updated(accepted=False))
            self.save(night := night.updated(accepted=True))
        return night

    def prune(self) -> None:
        """Deletes the Artifacts and raw samples that no race will need, and old reproducers. The rest stays."""
        whole = "SELECT number, id, case_id, machine, suite FROM nights JOIN outcomes ON night = number WHERE whole"
        troubled = f"SELECT id, case_id FROM nights JOIN outcomes ON night = number WHERE {TROUBLED}"
        with self.writing():
            recent = {night_id for (night_id,) in self._connection.execute(RECENT)}
            rows = self._connection.execute(whole).fetchall()
            baselines = {place: self.baselines(place[0], place[1], ran=True) for place in {row[3:] for row in rows}}
            needed, owners = [], {night.id for night in self.nights(finished=False)} & recent
            for number, night_id, case_id, *place in rows:
                outcome = self.outcome(night_id, case_id)
                if night_id in recent or night_id in baselines[tuple(place)].get(case_id, {}).values():
                    needed.append(outcome.artifact)
                    owners.add(night_id)
                else:
                    self._put(number, slimmed(outcome))
            for night_id, case_id in self._connection.execute(f"{troubled} AND id IN ({RECENT})").fetchall():
                outcome = self.outcome(night_id, case_id)
                needed += [outcome.reproducer, outcome.reduced]
            needed += [night.runtime.files for night_id in owners for night in self.nights(id=night_id)]
            self.blobs.remove_all_but(set(blobs_in(needed)))

    def _put(self, number: int, outcome: Outcome) -> None:
        case_id, state, is_worse, *figures = figures_of(outcome)
        key = (number, case_id)
        row = [*key, state, outcome.basis, is_worse, bool(outcome.artifact), *figures]
        self._connection.execute(f"REPLACE INTO outcomes VALUES ({', '.join('?' * len(row))})", row)
        self._connection.execute("REPLACE INTO documents VALUES (?, ?, ?)", (*key, _packed(redacted_outcome(outcome))))

    def _is_blank(self) -> bool:
        return not self._one("SELECT COUNT(*) FROM sqlite_master")

    def _one(self, query: str, *values: object) -> Any:
        return self._connection.execute(query, values).fetchone()[0]


def figures_of(outcome: Outcome) -> tuple[Any, ...]:
    """Its Case's id, its state, whether it is worse, and its FIGURES."""
    race = outcome.race
    speedup: Iterable[float | None] = vars(race.speedup).values() if race and race.speedup else [None] * 3
    speedup = [1.0] * 3 if race and race.verdict == "same" else speedup
    return outcome.case_id, outcome.state, outcome.is_worse, *vars(outcome.signals).values(), *speedup


def slimmed(outcome: Outcome) -> Outcome:
    """Drops its Artifact and its raw samples. Each set's ratio stays."""
    if race := outcome.race:
        new, old = (each and replace(each, samples=[]) for each in (race.latency_ms, race.baseline_ms))
        race = race.updated(latency_ms=new, baseline_ms=old)
    return outcome.updated(artifact=None, race=race)


def to_json_bytes(data: Any) -> bytes:
    """Encodes with the standard library, since pydantic refuses a path or a message whose bytes are not UTF-8."""
    return json.dumps(data, separators=(",", ":")).encode()


def _packed(document: Night | Outcome) -> bytes:
    # Defaults are written too, so that a later change to one cannot change the past.
    return zlib.compress(to_json_bytes(document.model_dump(mode="json")))


def _unpacked(document: bytes) -> Any:
    return json.loads(zlib.decompress(document))


def _outcome(document: bytes) -> Outcome:
    return Outcome.model_validate(_unpacked(document))


def _blobs_beside(path: Path) -> BlobStore:
    return BlobStore(path.with_name(f"{path.name}.kept"))


def _lost(path: Path, how: str) -> RequestError:
    return RequestError(
        f"The history {path} {how}, though it has been used. Restore it from a copy. To begin anew and lose its "
        f"baselines, run: {shlex.join(['rm', '-rf', str(path), str(_blobs_beside(path).folder)])}"
    )
