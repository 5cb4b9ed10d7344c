"""The examples in the docs, so that tests run the very text that users read."""

import re

from .paths import REPOSITORY


def blocks(page: str, language: str) -> list[str]:
    """The page's code blocks in this language, in order."""
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
