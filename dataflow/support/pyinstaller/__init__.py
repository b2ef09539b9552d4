"""The hook for PyInstaller, which finds it through the entry point `pyinstaller40`."""

import tokenize
from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]


def without_comments(file: Path) -> str:
    """Return a file's text without the comments, which its bytecode would not have shown."""
    with tokenize.open(file) as stream:
        lines = stream.readlines()
    for token in list(tokenize.generate_tokens(iter(lines).__next__)):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column] + "\n"
    return "".join(lines)
