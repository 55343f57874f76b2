"""What may be shown of a URL."""

import re


def without_secrets(text: str) -> str:
    """Takes the credentials, the query and the fragment out of each URL in a text."""
    text = re.sub(r"(://[^\s?#]*)[?#]\S*", r"\1", text)
    return re.sub(r"(?<=://)(?:[^/\s]*:\S*|[^/\s]*)@", "", text)
