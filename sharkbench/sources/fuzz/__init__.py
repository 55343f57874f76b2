"""`fuzz:SEED.NUMBER`: a random PyTorch program, which those two numbers alone decide."""

PREFIX = "fuzz:"


def model_name(seed: int, number: int) -> str:
    return f"{PREFIX}{seed}.{number}"
