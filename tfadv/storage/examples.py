"""The `.npz` file of one attack's examples."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike


class ExampleFile:
    """An `.npz` whose array `x` of `count` samples is written a shard at a time."""

    def __init__(self, path: Path, count: int):
        self._archive = zipfile.ZipFile(path, "w")
        self._count = count
        self._x: IO[bytes] | None = None

    def append(self, x: np.ndarray) -> None:
        if self._x is None:
            self._x = self._archive.open("x.npy", "w", force_zip64=True)
            shape = (self._count, *x.shape[1:])
            header = {"descr": x.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(self._x, header)
        self._x.write(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)

    def finish(self, arrays: Mapping[str, ArrayLike | None]) -> None:
        """End `x`, and add those of the other arrays that are known."""
        self._end_x()
        for name, array in arrays.items():
            if array is not None:
                with self._archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)

    def close(self) -> None:
        self._end_x()
        self._archive.close()

    def _end_x(self) -> None:
        if self._x is not None:
            self._x.close()
