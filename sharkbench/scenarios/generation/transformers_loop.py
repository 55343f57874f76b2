"""Transformers' own `generate`, which is both the reference and the PyTorch baseline."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import count
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList

from sharkbench.core.precision import FP32, Precision
from sharkbench.core.signature import Arrays
from sharkbench.scenarios.generation.model.workload import GenerationWorkload
from sharkbench.tasks.selection import parameters_of
from sharkbench.workloads.precision import computing_in, placed


class TransformersLoop:
    """Takes a fixed number of steps. The checkpoint's sampling settings, end tokens and forced ids play no part."""

    def __init__(
        self,
        workload: GenerationWorkload,
        cache: str = "dynamic",
        compiler: Callable[[Any], Any] | None = None,
        precision: Precision = FP32,
        device: str = "cpu",
    ) -> None:
        """As in Transformers, a `compiler` gets the steps after the first."""
        self._model, self._generation = workload.model, workload.generation
        self._precision, self._device = precision, device
        self._model.config.return_dict = True
        # A static cache is read whole, so it is no longer than the timed call needs.
        length = workload.samples[0][1] + 1 if self._generation.has_encoder else self._generation.capacity
        self._model.generation_config = GenerationConfig(
            do_sample=False,
            use_cache=True,
            disable_compile=True,
            pad_token_id=self._generation.pad_token,
            decoder_start_token_id=self._generation.start_token,
            **({"cache_implementation": cache, "max_cache_len": length} if cache == "static" else {}),
        )
        keeps_logits = "logits_to_keep" in parameters_of(type(self._model).forward)
        is_plain = not (self._generation.has_encoder or self._generation.is_recurrent or self._generation.num_beams > 1)
        self.reads_chunks = keeps_logits and is_plain
        if not self._generation.has_encoder and not keeps_logits:
            self._model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: (inputs[0][:, -1:],))
        self._is_first = True
        if compiler:
            eager, compiled = self._model.forward, compiler(self._model.forward)

            @wraps(eager)
            def forward(**inputs: Any) -> Any:
                chosen, self._is_first = eager if self._is_first else compiled, False
                return chosen(**inputs)

            self._model.forward = forward

    def generate(self, prompt: Arrays, steps: int, tick: Callable[[], object]) -> np.ndarray:
        def watch(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            scores.cpu()
            tick()
            return scores

        return self._run(prompt, steps, watch, self._generation.num_beams)[:, -steps:].numpy(force=True)

    def teacher_force(
        self, prompt: Arrays, steps: int, teacher: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]
    ) -> None:
        caches: list[Any] = []
        hook = self._model.register_forward_hook(lambda *call: caches.extend(_caches_in(call[-1])))

        def force(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            hook.remove()
            tokens, sources = teacher(scores.numpy(force=True))
            if sources is not None:
                caches[0].reorder_cache(torch.tensor(sources, device=self._device))
            return torch.zeros_like(scores).scatter(1, torch.tensor(tokens, device=self._device)[:, None], 1.0)

        beams = self._generation.num_beams
        with self._encoding_once(beams):
            self._run({name: array.repeat(beams, axis=0) for name, array in prompt.items()}, steps, force, 1)

    def read_chunks(
        self, prompt: Arrays, tokens: np.ndarray, size: int, see: Callable[[int, np.ndarray], None]
    ) -> None:
        """Shows `see` the logits of each step that is forced with `tokens`, from a chunked prefill of them all."""
        steps, later = count(1 - prompt["input_ids"].shape[1]), tokens[:-1].T
        more = {"input_ids": later, "attention_mask": np.ones_like(later)}
        whole = {name: np.hstack([array, more[name]]) for name, array in prompt.items()}

        def show(_module: Any, _inputs: Any, outputs: Any) -> None:
            for logits in outputs.logits.unbind(1):
                if (step := next(steps)) >= 0:
                    see(step, logits.numpy(force=True))

        with self._model.register_forward_hook(show):
            self._run(whole, 1, lambda _, scores: scores, 1, prefill_chunk_size=size, logits_to_keep=0)

    @contextmanager
    def _encoding_once(self, beams: int) -> Iterator[None]:
        """The beams of a prompt are copies of it, and a long encoder is most of the work."""

        def firsts(_: Any, unnamed: Any, named: dict[str, Any]) -> Any:
            return unnamed, {name: each[::beams] if torch.is_tensor(each) else each for name, each in named.items()}

        def spread(_: Any, _inputs: Any, outputs: Any) -> None:
            outputs["last_hidden_state"] = outputs.last_hidden_state.repeat_interleave(beams, 0)

        with ExitStack() as hooks:
            if self._generation.has_encoder and beams > 1:
                encoder = self._model.get_encoder()
                hooks.enter_context(encoder.register_forward_pre_hook(firsts, with_kwargs=True))
                hooks.enter_context(encoder.register_forward_hook(spread))
            yield

    def _run(
        self, prompt: Arrays, steps: int, processor: Callable[..., torch.Tensor], beams: int, **settings: int
    ) -> torch.Tensor:
        self._is_first = True
        # Inference mode fails on a view of a weight that a dispatch mode has widened or rounded.
        without_gradients = torch.no_grad() if is_in_torch_dispatch_mode() else torch.inference_mode()
        with without_gradients, computing_in(self._precision, self._device):
            # A model's override of `generate` adds work of its own, such as detecting the language.
            return GenerationMixin.generate(
                self._model,
                **{
                    name: placed(torch.from_numpy(array), self._precision, self._device)
                    for name, array in prompt.items()
                },
                max_new_tokens=steps,
                num_beams=beams,
                logits_processor=LogitsProcessorList([processor]),
                **settings,
            )


def _caches_in(outputs: Any) -> list[Any]:
    return [value for value in outputs.values() if hasattr(value, "reorder_cache")]
