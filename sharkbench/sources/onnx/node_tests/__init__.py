"""`onnx-op:NAME`: one of ONNX's own node tests, with its own inputs and expected outputs."""

PREFIX = "onnx-op:"
# The archive of all tests, and the file in it that says why one is not checked.
ARCHIVE, LEFT_OUT = "tests.zip", "left out"


def node_test_models() -> list[str]:
    """In a worker."""
    from sharkbench.sources.onnx.node_tests.collection import collected

    return [PREFIX + name for name in collected()]
