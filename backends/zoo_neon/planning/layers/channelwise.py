"""How threads share a layer whose output channels each need only their own few inputs."""

from abc import abstractmethod

from zoo_neon.planning.addresses import Place
from zoo_neon.planning.layers.base import BandedLayer, Places
from zoo_neon.planning.tasks import Stage, Task, split


class Channelwise(BandedLayer):
    """Any block of lines and channels is a task."""

    channel_unit: int
    line_unit = 1  # a band that is no multiple of this wastes part of a tile

    @abstractmethod
    def tasks(self, x: Place, out: Place, residual: Place, blocks: list[tuple[range, range]]) -> list[Task]:
        """One for each block of lines and channels."""

    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task:
        return self.tasks(x, out, residual, [(lines, range(self.x.shape[-1]))])[0]

    def shares_columns(self) -> None:
        return None

    def stages(self, places: Places) -> list[Stage]:
        batch, threads, out = self.context.batch, self.context.threads, places[self.output]
        count = self.context.tasks_for(batch * self.cycles)
        lines, channels = range(batch * self.windows.down.length), range(self.x.shape[-1])
        if out.by_columns or len(lines) < threads:
            blocks = [(lines, part) for part in split(channels, count, self.channel_unit)]
        else:
            shares = split(lines, min(count, threads))
            blocks = [
                (part, channels) for share in shares for part in split(share, count // len(shares), self.line_unit)
            ]
        return [self.tasks(places[self.x], out, self.residual_place(places), blocks)]
