import numpy as np

from sharkbench.processing.items import gather


def test_a_column_of_strings_is_several_texts_and_samples_are_one_recording():
    found = gather([("text", np.array(["a", "b"])), ("text", np.array(["c"], object)), ("audio", np.zeros(4))])
    assert [(each.kind, type(each.value)) for each in found] == [*[("text", str)] * 3, ("audio", np.ndarray)]
