import logging

import pytest
import typer

from sharkbench.cli.console import command

URL = "https://user:hidden@example.org/blob?signature=hidden"


def test_no_message_shows_the_secrets_of_a_url(capsys):
    with pytest.raises(typer.Exit), command(verbose=True):
        logging.getLogger("sharkbench").warning("trying %s again", URL)
        raise OSError(f"{URL} timed out")
    printed = capsys.readouterr().err
    assert printed.count("https://example.org/blob") == 3 and "hidden" not in printed
