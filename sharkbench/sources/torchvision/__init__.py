"""`torchvision:NAME`: one of torchvision's classifiers or segmenters."""

PREFIX = "torchvision:"


def model_tasks() -> dict[str, str]:
    """In a worker: the task of every model, by its name."""
    from torchvision import models

    families = {"image-classification": models, "image-segmentation": models.segmentation}
    return {name: task for task, family in families.items() for name in models.list_models(family)}
