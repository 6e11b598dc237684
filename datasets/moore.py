"""Clean Moore's ARFF files, or any other table of flow features, and convert them to IDX."""

from pathlib import Path

import tfadv


def main(*tables: Path, out: Path, label: str | None = None) -> None:
    """Write a folder of float32 features, labels and column names, which `tfadv` opens as a table.

    Args:
        tables: ARFF or CSV files with the same columns, or a folder of them.
        out: The new folder.
        label: The class column, if it is not the last one or called label or class.
    """
    if out.exists() or not tables:
        raise tfadv.InputError("Expected one or more tables, and --out with a new folder.")
    with tfadv.storage.staged(out) as folder:
        data = tfadv.data.load(tables, label=label)
        tfadv.data.write_idx_set(folder, data)
    print(*data.notes, f"{out}: {len(data):,} rows of {data.x.shape[1]} features", sep="\n")


if __name__ == "__main__":
    tfadv.cli.script(main)
