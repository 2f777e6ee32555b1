"""A table of the latest rows, saved in chunks that are written once each."""

import functools

import numpy as np

from okulo.core.state import Chunk, State

CHUNK_BYTES = 16 * 2**20


class Ring:
    """Rows are numbered from 0 for good, and never change. Row i lives in slot i % size until overwritten."""

    def __init__(self, size: int, layout: dict[str, tuple[tuple[int, ...], str]]) -> None:
        self.size = size
        self.count = 0
        self.lost: list[list[int]] = []
        """The starts and ends of the rows whose chunks could not be restored. They hold zeros."""
        # The system gives out zeroed pages only as they are written.
        self.columns = {name: np.zeros((size, *shape), dtype) for name, (shape, dtype) in layout.items()}
        row_bytes = sum(column.nbytes for column in self.columns.values()) // size
        self._chunk_rows = max(1, min(CHUNK_BYTES // row_bytes, size // 8))

    def append(self, rows: int, values: dict[str, np.ndarray]) -> np.ndarray:
        """Add `rows` rows, with zeros in the columns that `values` leaves out. Returns their numbers."""
        slots = self.next_slots(rows)
        for name, column in self.columns.items():
            column[slots] = values.get(name, 0)
        self.count += rows
        return np.arange(self.count - rows, self.count)

    def next_slots(self, rows: int) -> slice | np.ndarray:
        start = self.count % self.size
        end = start + rows
        return slice(start, end) if end <= self.size else np.arange(start, end) % self.size

    def numbers(self) -> np.ndarray:
        return np.arange(max(0, self.count - self.size), self.count)

    def state_dict(self) -> State:
        """Chunks end at fixed rows, so only the newest can differ from one that was saved before."""
        oldest = max(0, self.count - self.size)
        chunks = []
        for start in range(oldest - oldest % self._chunk_rows, self.count, self._chunk_rows):
            end = min(start + self._chunk_rows, self.count)
            read = functools.partial(self._read, max(start, oldest), end)
            chunks.append({"end": end, "rows": Chunk(f"rows-{start}-{end}", read)})
        return {"count": self.count, "chunks": chunks, "lost": [x for x in self.lost if x[1] > oldest]}

    def load_state_dict(self, state: State) -> None:
        self.count = state["count"]
        self.lost = list(state.get("lost", ()))
        for chunk in state["chunks"]:  # oldest first: the oldest may hold rows that newer ones overwrite
            end = chunk["end"]
            if chunk["rows"] is None:
                start = max((end - 1) // self._chunk_rows * self._chunk_rows, self.count - self.size)
                self.lost.append([start, end])
                arrays = {name: np.zeros_like(x[: end - start]) for name, x in self.columns.items()}
            else:
                arrays = chunk["rows"].read()
            for name, rows in arrays.items():
                self.columns[name][np.arange(end - len(rows), end) % self.size] = rows

    def is_lost(self, rows: np.ndarray) -> np.ndarray:
        return np.any([(start <= rows) & (rows < end) for start, end in [*self.lost, (0, 0)]], axis=0)

    def _read(self, start: int, end: int) -> dict[str, np.ndarray]:
        slots = np.arange(start, end) % self.size
        return {name: column[slots] for name, column in self.columns.items()}
