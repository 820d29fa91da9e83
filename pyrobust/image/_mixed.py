"""Calls whose results are as many sizes as their images."""

from __future__ import annotations

from pyrobust._ops.containers import Result
from pyrobust.errors import ShapeError
from pyrobust.image._call import ImageCall


class MixedCall(ImageCall):
    """Gives one array if the results have one size, and otherwise a list."""

    def allocate(self, name: str, dtype: str, shape: tuple[int, ...]) -> object:
        if name != "images" and self._out is not None:
            raise ShapeError(f"{self.op}: out cannot be used with images of mixed sizes")
        return super().allocate(name, dtype, shape)

    def result(self) -> Result:
        return self["images"] if "images" in self._results else list(self._results.values())
