"""Runs Vulkan modules in a process of their own.

A lost device is never closed, and on Mesa's driver its threads would spin beside every later test.
"""

import gc
import multiprocessing
import weakref
from concurrent.futures import ProcessPoolExecutor

import iree.runtime

import sharkbench
from tests.verdicts import verdict_on


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def outputs_for(artifact, arrays):
    return [each.copy() for each in sharkbench.load(artifact)(**arrays).values()]


def lose_the_first_device(artifact):
    """The verdict, how many devices that took, and whether a module that replaced its device is still freed."""
    real, made = iree.runtime.VmContext, []

    def lost_at_first(*arguments):
        context = real(*arguments)
        made.append(None)
        if len(made) == 1:
            raise RuntimeError("Error creating vm context with modules: DATA_LOSS")
        return context

    iree.runtime.VmContext = lost_at_first
    verdict, count = verdict_on(artifact), len(made)
    made.clear()
    module = weakref.ref(sharkbench.load(artifact))
    gc.collect()
    return verdict, count, module() is None


def bytes_moved(artifact, x):
    """By twenty calls; then the device's bytes beyond its allocator's peak, and a first result before and after."""
    module = sharkbench.load(artifact, device="llvmpipe")
    first = module(input=x)["output"]
    with module._stream() as session:
        kept, before = first.copy(), dict(session.device.allocator.statistics)
        for _ in range(20):
            module(input=x + 1)
    moved = session.device.allocator.statistics["device_bytes_allocated"] - before["device_bytes_allocated"]
    return moved, module._executable.device_bytes(session) - before["device_bytes_peak"], kept, first
