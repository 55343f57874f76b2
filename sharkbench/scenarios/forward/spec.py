"""How a checkpoint is sized and loaded for a forward pass."""

from functools import cached_property
from pathlib import Path
from typing import Any

from sharkbench.core.case import GENERATION_FIELDS, MAXIMA, Case, flag_for
from sharkbench.core.signature import LENGTH, EntryPoint, TensorSpec
from sharkbench.core.tasks import SENTENCE_EMBEDDING, TEXT
from sharkbench.errors import RequestError
from sharkbench.inputs.npz import given_inputs
from sharkbench.processing.context import Context
from sharkbench.processing.encoding import TextPreparer
from sharkbench.processing.items import Item
from sharkbench.processing.resolved import Resolved
from sharkbench.tasks import shapes
from sharkbench.tasks.entries import given_by_part
from sharkbench.tasks.footprint import Footprint, bytes_of
from sharkbench.tasks.parts import Part
from sharkbench.tasks.probing import with_inputs_found
from sharkbench.tasks.spec import ModelSpec
from sharkbench.tasks.tokenizer import LibraryTokenizer
from sharkbench.workloads.workload import Workload

# Tokenizing more would take seconds.
MAX_PROBED_LENGTH = 32_768


class ForwardSpec(ModelSpec):
    @cached_property
    def parts(self) -> list[Part]:
        return [with_inputs_found(part, self.cls, self.config) for part in super().parts]

    def fill_shapes(self, case: Case, limit: int | None) -> Case:
        parts = self.parts
        if search := [flag_for(name) for name in GENERATION_FIELDS if getattr(case, name)]:
            raise RequestError(f"{search[0]} is for generation, and the task is {case.task}. Leave it out.")
        self.refuse_unused(case)
        if case.task == SENTENCE_EMBEDDING and (refusal := self.context.resolved.refusal):  # Its graph would pool.
            raise RequestError(f"{refusal} Token ids need --task feature-extraction.")
        case = shapes.fill_shapes(case, parts, limit, self.context)
        for part, own in zip(parts, given_by_part(parts, given_inputs(case)), strict=True):
            if not own:
                part.specs(case)  # It refuses an input that no generator makes.
            elif not self.may_add_tokens:
                part.conform(own, case)
        return case

    def footprint(self, case: Case) -> Footprint:
        inputs = [] if case.inputs else [spec for part in self.parts for spec in part.specs(case).values()]
        tokens = (case.batch_size or 1) * (case.seq_len or 0) * (self.parts[0].kind == TEXT)
        states = tokens and 4 * tokens * getattr(self.config.get_text_config(), "hidden_size", 0)
        return Footprint(input_bytes=bytes_of(inputs), state_bytes=states)

    def workload(self, model: Any, case: Case, notes: list[str]) -> Workload:
        return self.forward_pass(model, case, notes)

    def keep_tokenizer(self, output: Path, library: LibraryTokenizer, resolved: Resolved) -> Resolved:
        """Where both truncate at the same length, a text beyond it is tried too."""
        if library.backend:
            entry = EntryPoint((TensorSpec("input_ids", "int64", (1, 1)),), (), {LENGTH: (1, MAXIMA["seq_len"])})
            prepare, limit = TextPreparer(Context(output, "", {}), entry), resolved.max_length
            long = [f"First {'a b ' * limit}and last"] if limit and library.limit == limit <= MAX_PROBED_LENGTH else []
            library.require_same_tokens(
                lambda text: prepare(Item(TEXT, text))[0].inputs["input_ids"].tolist(), limit, *long
            )
        return resolved
