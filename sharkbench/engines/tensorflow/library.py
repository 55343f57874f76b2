"""Imports TensorFlow quietly, and with oneDNN, which it otherwise uses only on some CPUs."""

import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# So oneDNN packs a variable once, as it does a constant.
os.environ["TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"] = "1"
# TensorFlow does without these. Keras takes seconds and writes to the user's home. With tblib an error is pickled with
# its cause, which would bring TensorFlow into the user's process.
_hidden = {"keras", "tblib"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]
try:
    import tensorflow as tf
finally:
    for _name in _hidden:
        del sys.modules[_name]

__all__ = ["tf"]
