"""The hook for PyInstaller, which finds it through the entry point `pyinstaller40`."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
