"""The `sharkbench` command."""

import sys

from sharkbench.errors import missing_package


def main() -> None:
    try:
        from sharkbench.cli.app import app
    except ModuleNotFoundError as error:
        print(f"error: {missing_package(str(error.name), 'The command line')}", file=sys.stderr)
        sys.exit(2)
    app(prog_name="sharkbench")


if __name__ == "__main__":
    main()
