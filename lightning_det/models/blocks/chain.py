"""Several blocks in one slot."""

from collections.abc import Callable, Sequence

from torch import nn


class Chain(nn.Sequential):
    """The blocks in turn, each built for the width that the one before it gives."""

    def __init__(self, channels: int, blocks: Sequence[Callable[..., nn.Module]]) -> None:
        super().__init__()
        for factory in blocks:
            self.append(block := factory(channels))
            channels = getattr(block, "out_channels", channels)
        self.out_channels = channels
