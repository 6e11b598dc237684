"""Paths for a page that is shared. It must not show the folders of the machine that made it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_ABSOLUTE = re.compile(
    r"(?:^|[=+]|, | and )((?:/|[A-Za-z]:\\)[^=+]*?[/\\])[^/\\]*?(?=$|[=+]|, | and )"
)


def shown(folders: Sequence[Path]) -> list[str]:
    """Names that tell these apart: as given, or from the nearest folder that holds them all."""
    if not any(folder.is_absolute() for folder in folders):
        return [folder.as_posix() for folder in folders]
    whole = [Path(os.path.abspath(folder)) for folder in folders]
    shared = os.path.commonpath([folder.parent for folder in whole])
    return [folder.relative_to(shared).as_posix() for folder in whole]


def without_folders[T](results: T) -> T:
    """A run's results, in which each absolute path that was given is relative, or a bare name."""
    stored: Any = results
    settings = stored.get("settings") or {}
    sources = [stored.get(key) for key in ("model", "data")]
    given = [each.get("source") if isinstance(each, dict) else each for each in sources]
    given += [settings.get("rules"), settings.get("surrogate"), *settings.get("transfer", ())]
    texts = [text for text in (*given, *(stored.get("command") or ())) if isinstance(text, str)]
    here = os.path.join(Path.cwd(), "")
    found = {folder for text in texts for folder in _ABSOLUTE.findall(text.rstrip("/\\"))}
    folders = {here if folder.startswith(here) and len(here) > 1 else folder for folder in found}
    if not folders:
        return results
    pattern = re.compile("|".join(map(re.escape, sorted(folders, key=len, reverse=True))))

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return pattern.sub("", value) if isinstance(value, str) else value

    return cleaned(results)
