"""More shrunk architectures that generate, with no download: tools/test tank/test_shrunk.py"""

import pytest

from tests.frontend import test_generation as checks


@pytest.mark.parametrize("name", ["llama-3.2-1b", "gemma-3-4b-it"])
def test_tuned(tmp_path, name):
    checks.test_the_catalogs_architectures(tmp_path, name)


def test_stock(tmp_path):
    checks.test_stock_has_no_kernel_of_ours(tmp_path, "gemma-2-2b")


@pytest.mark.parametrize(("family", "recipe"), [("T5", "stock"), ("Bart", "tuned")])
def test_text_to_text(tmp_path, family, recipe):
    checks.test_text_to_text(tmp_path, family, recipe)
