"""TileLang's classes that walk a persistent kernel's tiles."""

from typing import Any

import wavetile.language as T


class BaseTileScheduler:
    """A position in a list of tiles. A subclass's `update_current_idx` sets the row and the column."""

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._stateful, self._total_tiles = stateful, 0
        if stateful:
            self._m_idx, self._n_idx = T.alloc_var(T.int32), T.alloc_var(T.int32)
            self._linear_idx, self._current_iter = T.alloc_var(T.int32), T.alloc_var(T.int32)

    @property
    def m_idx(self) -> Any:
        return self._m_idx[0]

    @property
    def n_idx(self) -> Any:
        return self._n_idx[0]

    @property
    def linear_idx(self) -> Any:
        return self._linear_idx[0]

    @property
    def current_iter(self) -> Any:
        return self._current_iter[0]

    def update_current_idx(self, linear_idx: Any) -> None:
        raise NotImplementedError("a scheduler must have `update_current_idx`")

    def _move(self, position: Any, iteration: Any) -> None:
        self._linear_idx[0], self._current_iter[0] = position, iteration
        self.update_current_idx(self.linear_idx)

    def init(self, linear_init: Any) -> None:
        self._move(linear_init, 0)

    def next_tile(self, step: Any) -> None:
        self._move(self.linear_idx + step, self.current_iter + 1)

    def valid(self) -> Any:
        return self.linear_idx < self._total_tiles


class PersistentTileScheduler(BaseTileScheduler):
    """Tiles in bands of `swizzle_size` columns, or rows, of which each worker takes every `num_workers`th."""

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful, name)
        self.num_workers = T.get_num_sms() // cluster_size if num_workers is None else num_workers
        self.swizzle_size, self.cluster_size, self._order = swizzle_size, cluster_size, 2 * column_major - 1
        self._length, self._breadth = (T.ceildiv(num_m_tiles, cluster_size), num_n_tiles)[:: self._order]
        self._total_tiles = self._length * self._breadth

    def coord(self, tile_id: Any) -> Any:
        """The row and the column of a tile."""
        band, place = divmod(tile_id, self._length * self.swizzle_size)
        first = band * self.swizzle_size
        along, across = divmod(place, T.clamp(self._breadth - first, 1, self.swizzle_size))
        return (along, first + across)[:: self._order]

    def update_current_idx(self, linear_idx: Any) -> None:
        self._m_idx[0], self._n_idx[0] = self.coord(linear_idx)

    def next_tile(self, step: Any = None) -> None:
        super().next_tile(self.num_workers if step is None else step)
