"""`sharkbench tank verify` and `sharkbench tank gc`."""

import re
from typing import Annotated, Any

import typer

from sharkbench.cli import options
from sharkbench.cli.console import VERDICT, command
from sharkbench.cli.tank.options import some
from sharkbench.errors import RequestError
from sharkbench.text import printable

SIZE = r"[0-9]{1,18}(\.[0-9]+)? ?([kmgt](i?b)?|b)?"


@options.takes(some("offline", "verbose"))
def verify(
    url: Annotated[str | None, typer.Option("--from", metavar="URL", help="A tank, in place of the cache.")] = None,
    **given: Any,
) -> None:
    """Hash every file again. What is damaged in the cache is removed."""
    with command(given["verbose"]):
        from sharkbench.store.cache import Cache, cache_root
        from sharkbench.store.remotes import open_remote
        from sharkbench.store.tank import Tank
        from sharkbench.store.upkeep import verify_cache, verify_remote

        with Cache(cache_root()) as cache:
            verified = verify_remote(Tank(cache, open_remote(url, given["offline"]))) if url else verify_cache(cache)
        for fault in verified.faults:
            print(printable(f"{fault}."))
        fix = (
            "Mend it with: sharkbench tank push URL --force"
            if url
            else "They are removed, to be built or pulled again."
        )
        print(
            f"Checked {verified.checked}. "
            + (f"Faults: {len(verified.faults)}. {fix}" if verified.faults else "All is whole.")
        )
        if verified.faults:
            raise typer.Exit(VERDICT)


@options.takes(some("verbose"))
def gc(
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="What the cache may keep, such as 20GB, or 0.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only says what would go.")] = False,
    **given: Any,
) -> None:
    """Prune the cache: first what was used least lately, and never what is in use."""
    with command(given["verbose"]):
        from sharkbench.files import size_text
        from sharkbench.store.cache import Cache, cache_root
        from sharkbench.store.upkeep import prune

        limit = _bytes_in(max_size)
        pruned = prune(Cache(cache_root()), limit, dry_run)
        removed = f"{'Would remove' if dry_run else 'Removed'} {pruned.removed} entries and records"
        in_use = ", which is in use" * (pruned.size > limit)
        print(f"{removed}, and {size_text(pruned.freed)}. That leaves {size_text(pruned.size)}{in_use}.")
        if pruned.builds:
            print(printable(f"Among them are builds of {', '.join(pruned.builds)}."))


def _bytes_in(size: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        count = TypeAdapter(ByteSize).validate_python(size) if re.fullmatch(SIZE, size.strip(), re.I) else None
    except (ValidationError, OverflowError):
        count = None
    # Someone who writes 20 does not mean bytes, and would lose the whole cache.
    if count is None or (size.strip()[-1].isdigit() and 0 < count < 10_000):
        raise RequestError(f"--max-size {size} is not a size. Write it with its unit, such as 20GB, 500MiB or 0.")
    return count
