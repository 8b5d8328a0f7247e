"""The calls that write indirection tables."""

from array import array

from zoo_neon.contracts.indirection import Indirection, IndirectionArguments, TapAxis
from zoo_neon.planning.addresses import Address, AddressSpace
from zoo_neon.planning.tasks import Call, Stage, side_by_side, split, task_count
from zoo_neon.planning.windows import Windows

ENTRY_BYTES = 4
CYCLES_PER_ENTRY = 1
_KERNEL = Indirection()


class Tables:
    def __init__(self, space: AddressSpace, batch: int, threads: int) -> None:
        self._space, self._batch, self._threads = space, batch, threads
        self._addresses: dict[Windows, Address] = {}
        self._stages: list[Stage] = []

    def whole(self, windows: Windows) -> Address:
        """A table of the whole batch's windows, which is written before the first run."""
        if windows not in self._addresses:
            rows = range(self._batch * windows.per_image)
            entries = len(rows) * windows.taps
            table = self._addresses[windows] = self._space.table(entries * ENTRY_BYTES)
            kernel, arguments = self._space.kernel(_KERNEL), self._arguments(windows, table)
            parts = split(rows, task_count(entries * CYCLES_PER_ENTRY, self._threads))
            self._stages.append([[Call(kernel, arguments, part, range(windows.taps))] for part in parts])
        return self._addresses[windows]

    def writer(self, windows: Windows) -> Call:
        """A call that `part` completes."""
        return Call(self._space.kernel(_KERNEL), self._arguments(windows, 0), range(0), range(windows.taps))

    def part(self, writer: Call, rows: range) -> tuple[Address, Call]:
        """A table of these rows alone, which keep their numbers, and the call that writes it in the thread's memory."""
        row_bytes = len(writer.columns) * ENTRY_BYTES
        table = self._space.local("table", len(rows) * row_bytes) - rows.start * row_bytes
        return table, Call(writer.kernel, (table, *writer.arguments[1:]), rows, writer.columns, opens=True)

    def stage(self) -> Stage:
        return side_by_side(self._stages)

    def _arguments(self, windows: Windows, table: Address) -> IndirectionArguments:
        down, across = windows
        lines = array("i", [line for line in down.offsets for _ in across.offsets])
        columns = array("i", across.offsets) * len(down.offsets)
        return IndirectionArguments(
            table,
            windows.taps,
            TapAxis(down.side, down.length, down.stride, self._space.constant(lines.tobytes())),
            TapAxis(across.side, across.length, across.stride, self._space.constant(columns.tobytes())),
        )
