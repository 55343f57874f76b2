"""Whether IREE still needs each workaround: tools/test tank/test_workarounds.py"""

import pytest

from tests.iree_faults import EXAMPLES, fault_under_bare


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_is_still_needed(tmp_path, name):
    assert fault_under_bare(name, tmp_path), f"IREE now gets this right. Delete the workaround {name}."
