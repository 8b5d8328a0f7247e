"""How threads share a layer whose output channels each need only their own few inputs."""

from abc import abstractmethod

from zoo_neon.layers.base import BandedLayer, Places, split
from zoo_neon.layers.windows import Windows
from zoo_neon.schedule import Stage, Task


class Channelwise(BandedLayer):
    """Any block of lines and channels is a task."""

    windows: Windows
    channel_unit: int

    @abstractmethod
    def task(self, places: Places, lines: range, channels: range) -> Task: ...

    def band(self, places: Places, lines: range) -> Task:
        return self.task(places, lines, range(self.x.shape[-1]))

    def lines_read(self, lines: range) -> range:
        return self.windows.lines_read(lines)

    def shares_columns(self, batch: int) -> None:
        return None

    def stages(self, places: Places, batch: int) -> list[Stage]:
        tasks, threads = self.context.tasks_for(batch * self.cycles), self.context.threads
        lines, channels = range(batch * len(self.windows.lines)), range(self.x.shape[-1])
        if places[self.output].by_columns or len(lines) < threads:
            return [[self.task(places, lines, part) for part in split(channels, tasks, self.channel_unit)]]
        shares = split(lines, min(tasks, threads))
        parts = [part for share in shares for part in split(share, tasks // len(shares), self.line_unit)]
        return [[self.task(places, part, channels) for part in parts]]
