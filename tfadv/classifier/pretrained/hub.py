"""Files from huggingface.co."""

from pathlib import Path


def cached(repository: str, name: str, revision: str | None) -> Path | None:
    import huggingface_hub as hub  # Slow to import.

    found = hub.try_to_load_from_cache(repository, name, revision=revision)
    return Path(found) if isinstance(found, str) else None


def downloaded(repository: str, name: str, revision: str | None) -> Path:
    """A download asks the hub for news even where the file is cached, so look there first."""
    import huggingface_hub as hub

    found = cached(repository, name, revision)
    return found or Path(hub.hf_hub_download(repository, name, revision=revision))
