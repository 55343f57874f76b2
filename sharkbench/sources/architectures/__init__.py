"""`architecture:TYPE`: any model type of the installed Transformers, shrunk and seeded."""

PREFIX = "architecture:"


def model_types() -> list[str]:
    """In a worker: every type in the tables of classes that our tasks use."""
    from transformers.models.auto import modeling_auto

    from sharkbench.tasks import TASKS

    tables = [getattr(modeling_auto, f"{task.mapping}_MAPPING_NAMES") for task in TASKS if task.mapping]
    return sorted({name for table in tables for name in table})
