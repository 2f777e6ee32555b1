"""The ResNet of IMPALA (Espeholt et al., 2018), as the published runs of DrAC have it."""

from torch import Tensor, nn
from torch.nn import functional as F

from okulo.nn.hooks import inplace_unless_hooked

_CHANNELS = (16, 32, 32)
_PIXELS_AT_ONCE = 32 * 64 * 64


class XavierConv(nn.Conv2d):
    """3x3. It keeps these first weights where a trunk makes the others orthogonal."""

    keeps_initial_weights = True

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.get_parameter("bias"))


class _Block(nn.Module):
    """The skip carries the rectified input, where IMPALA's carries the input itself."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = XavierConv(channels, channels)
        self.second = XavierConv(channels, channels)
        self.inplace = True

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(x, self.inplace)
        y = self.second(F.relu(self.first(x), self.inplace))
        return y.add_(x) if self.inplace else y + x


class ResNet(nn.Module):
    """`pooled` averages each channel over the image (Trumpp et al., 2025), which leaves 32 features."""

    def __init__(self, shape: tuple[int, ...], pooled: bool, width: int = 1) -> None:
        super().__init__()
        channels, rows, columns = shape
        self.layers = nn.Sequential()
        self._pooled = pooled
        self.at_once = max(1, _PIXELS_AT_ONCE // (rows * columns))
        for out in (width * x for x in _CHANNELS):
            self.layers.extend([XavierConv(channels, out), nn.MaxPool2d(3, 2, 1), _Block(out), _Block(out)])
            channels = out
            rows = (rows + 1) // 2
            columns = (columns + 1) // 2
        self.sides = (1, 1) if pooled else (rows, columns)
        self.cells = self.sides[0] * self.sides[1]
        self.size = channels * self.cells

    def forward(self, images: Tensor) -> Tensor:
        inplace = inplace_unless_hooked(self.layers)
        maps = F.relu(self.layers(images), inplace).permute(0, 2, 3, 1)
        return maps.mean((1, 2)) if self._pooled else maps.flatten(1)
