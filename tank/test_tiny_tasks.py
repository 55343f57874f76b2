"""A tiny checkpoint of each text and image task, compiled and checked: tools/test tank/test_tiny_tasks.py"""

import pytest

from tests.models.test_tasks import TASKS, check_compiles_right


@pytest.mark.parametrize("class_name", [class_name for class_name, *_ in TASKS])
def test_it_compiles_right(tmp_path, class_name):
    check_compiles_right(class_name, tmp_path)
