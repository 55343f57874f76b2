"""`architecture:TYPE`: any model type of the installed Transformers, shrunk and seeded."""

PREFIX = "architecture:"


def model_types(tasks: tuple[str, ...] = ()) -> list[str]:
    """In a worker: every type in the tables of classes that these tasks use, or all of ours."""
    from transformers.models.auto import modeling_auto

    from sharkbench.tasks import TASKS

    mappings = (task.mapping for task in TASKS if task.mapping and task.name in (tasks or (task.name,)))
    tables = [getattr(modeling_auto, f"{mapping}_MAPPING_NAMES") for mapping in mappings]
    return sorted({name for table in tables for name in table})
