"""The resizing that the envs do in NumPy, on tensors of any batch size, so that it can be exported."""

import torch
from torch import Tensor, nn

from okulo.core import images
from okulo.core.spaces import Part


class Resize(nn.Module):
    """`images.resize` of floats [..., H, W]."""

    def __init__(self, old: tuple[int, ...], new: tuple[int, ...]) -> None:
        super().__init__()
        down, across = (torch.tensor(images.area_weights(*pair)) for pair in zip(old, new, strict=True))
        self.down = nn.Buffer(down)
        self.across = nn.Buffer(across.T)
        self._old = old
        self._new = new

    def forward(self, planes: Tensor) -> Tensor:
        rows = self.down @ planes.reshape(-1, self.down.shape[1], self._old[1])
        resized = rows.reshape(-1, self.across.shape[0]) @ self.across
        return resized.round().reshape(*planes.shape[:-2], *self._new)


class Shrink(nn.Module):
    """From an emulator's screens to the part that the agent saw."""

    def __init__(self, screen: tuple[int, ...], part: Part) -> None:
        super().__init__()
        self.resize = Resize(screen[:2], part.shape[:2])
        self._is_grey = len(part.shape) == 2
        self.luma = nn.Buffer(torch.tensor(images.LUMA))

    def forward(self, screens: Tensor) -> Tensor:
        if self._is_grey:
            return self.resize((screens.double() * self.luma).sum(3).round().float())
        return self.resize(screens.float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
