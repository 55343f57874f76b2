"""Runs the graphs in a session, as TensorFlow Serving does. A call costs less there than through tf.function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sharkbench.core.signature import Arrays, Call, EntryPoint
from sharkbench.engines.tensorflow.files import INPUT, OUTPUT, graph_path, weights_path
from sharkbench.engines.tensorflow.library import tf
from sharkbench.graphs.calls import call_of_graphs
from sharkbench.machine import affinity


def load(folder: Path, threads: int, uses_xla: bool) -> Call:
    # One op runs at a time, so no more threads compute than were asked for. TensorFlow's own threads flush denormals.
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1, device_count={"GPU": 0}
    )
    earlier = affinity.thread_ids()
    tf.compat.v1.Session(graph=tf.Graph(), config=config).close()  # The first starts the pools that all share.
    started = affinity.thread_ids() - earlier
    call = call_of_graphs(folder, lambda name, ports: _opened(folder, name, ports, config, uses_xla))
    affinity.pin(filter(_is_intra_op, started), affinity.pinned_cores())
    return call


def _is_intra_op(thread: int) -> bool:
    """TensorFlow names its other threads. The name of these is too long for Linux."""
    return not (affinity.TASKS / str(thread) / "comm").read_text().startswith("tf_")


def _opened(folder: Path, name: str, ports: EntryPoint, config: Any, uses_xla: bool) -> Callable[[Arrays], Arrays]:
    translated = tf.compat.v1.GraphDef.FromString(graph_path(folder, name).read_bytes())
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)

    def forward(*inputs: Any) -> list[Any]:
        given = {INPUT.format(place): each for place, each in enumerate(inputs)}
        given |= {placeholder: each.read_value() for placeholder, each in variables.items()}
        wanted = [f"{OUTPUT.format(place)}:0" for place in range(len(ports.outputs))]
        return tf.graph_util.import_graph_def(translated, given, wanted)

    with session.graph.as_default():
        variables = _variables(session, weights_path(folder, name))
        feeds = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in ports.inputs]
        fetches = (tf.function(forward, jit_compile=True, autograph=False) if uses_xla else forward)(*feeds)
    run = session.make_callable(fetches, feeds)
    names = [spec.name for spec in ports.outputs]
    return lambda inputs: dict(zip(names, run(*(inputs[spec.name] for spec in ports.inputs)), strict=True))


def _variables(session: Any, path: Path) -> dict[str, Any]:
    with np.load(path) as stored:
        weights = dict(stored)
    starts = {name: tf.compat.v1.placeholder(each.dtype, each.shape) for name, each in weights.items()}
    variables = {name: tf.Variable(each, trainable=False) for name, each in starts.items()}
    session.run(
        tf.compat.v1.variables_initializer([*variables.values()]), {starts[name]: weights[name] for name in starts}
    )
    return variables
