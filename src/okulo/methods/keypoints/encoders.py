"""From keypoints and the features around them to one vector. The agent's own loss trains these."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from okulo.core.policy import Inputs
from okulo.methods.keypoints.layers import Conv, blobs, centres, conv, convs, dense
from okulo.methods.keypoints.model import Vision, VisionOutput
from okulo.methods.keypoints.settings import KeypointAgentSettings

# Parts of the observation.
KEYPOINTS = "keypoints"
FRAME = "frame"
_WIDTH = 32
_NODE_OUTPUTS = 64
_GRID = 8
_GAIN = 4  # features without their background deviate by about a quarter


def nodes(output: VisionOutput, settings: KeypointAgentSettings) -> Tensor:
    """[N, K, 2 + channels]: each keypoint, and the mean of the features under its blob."""
    heights = blobs(output.points, settings.keypoint_std, output.features.shape[2:]).flatten(2)
    # A blob narrower than a cell still has the nearest.
    masks = (heights >= heights.amax(2, keepdim=True).clamp(max=settings.mask_threshold)).float()
    means = masks @ output.features.flatten(2).transpose(1, 2) / masks.sum(2, keepdim=True)
    return torch.cat([output.points, means], dim=2)


def shares(points: Tensor) -> Tensor:
    """[..., grid, grid]: the four nearest cells share a point, in a way that keeps its exact place."""
    distances = (points[..., None] - centres(_GRID, points.device)).abs() * (_GRID / 2)
    down, across = (1 - distances).clamp(min=0).unbind(-2)
    return down[..., None] * across[..., None, :]


class KeypointEncoder(nn.Module):
    """Encodes the keypoints of a frame or a stack, and passes the observation's other parts on."""

    def forward(self, inputs: Inputs | Tensor) -> Tensor:
        parts = dict(inputs) if isinstance(inputs, dict) else {KEYPOINTS: inputs}
        keypoints = parts.pop(KEYPOINTS)
        frames = parts.pop(FRAME, None)
        encoded = self.encode(keypoints.flatten(0, -3), frames).reshape(len(keypoints), -1)
        return torch.cat([encoded, *(part.flatten(1) for part in parts.values())], 1) if parts else encoded

    def encode(self, keypoints: Tensor, frames: Tensor | None) -> Tensor:
        raise NotImplementedError


class GraphEncoder(KeypointEncoder):
    """An interaction network (Battaglia et al., 2016) on the complete graph of keypoints, with self-loops.

    Each frame of a stack is a graph of its own. Ordered keypoints are joined in their order. Others are
    pooled, so that their order cannot matter.
    """

    def __init__(self, settings: KeypointAgentSettings, vision: Vision) -> None:
        super().__init__()
        norm = settings.batch_norm
        code = settings.keypoint_channels
        self._rounds = settings.graph_rounds
        self._is_ordered = vision.is_ordered
        self.position = nn.Sequential(*dense(2, 64, norm=norm), nn.Linear(64, code))
        self.embed = dense(vision.channels + code, _WIDTH, _WIDTH, norm=norm)
        self.first_edge = nn.Parameter(torch.zeros(_WIDTH))
        self.edge = dense(3 * _WIDTH, _WIDTH, _WIDTH, norm=norm)
        self.node = dense(2 * _WIDTH, _WIDTH, _WIDTH, norm=norm)
        self.output = dense(_WIDTH, _NODE_OUTPUTS, _NODE_OUTPUTS, norm=norm)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):  # torch's own start would fade the signal over ten layers
                nn.init.normal_(layer.weight, std=math.sqrt(2 / layer.in_features))

    def encode(self, keypoints: Tensor, frames: Tensor | None) -> Tensor:
        count, size, _ = keypoints.shape
        flat = keypoints.flatten(0, 1)
        nodes = self.embed(torch.cat([flat[:, 2:], self.position(flat[:, :2])], 1))
        edges: Tensor = self.first_edge
        first, *rest = self.edge
        assert isinstance(first, nn.Linear)
        for _ in range(self._rounds):
            # The first layer reads [edge, sender, receiver]. Split, it meets each node only once.
            of_edge, of_sender, of_receiver = first.weight.chunk(3, dim=1)
            sent = F.linear(nodes, of_sender, first.bias).view(count, size, 1, _WIDTH)
            received = F.linear(nodes, of_receiver).view(count, 1, size, _WIDTH)
            edges = (sent + F.linear(edges, of_edge) + received).view(-1, _WIDTH)
            for layer in rest:
                edges = layer(edges)
            edges = edges.view(count, size, size, _WIDTH)
            nodes = self.node(torch.cat([edges.sum(1).flatten(0, 1) / size, nodes], 1))
        outputs = self.output(nodes).view(count, size, _NODE_OUTPUTS)
        return outputs if self._is_ordered else torch.cat([outputs.mean(1), outputs.amax(1)], 1)


class ScatterEncoder(KeypointEncoder):
    """A convolution on an empty grid, to which each keypoint adds a learned code of its features.

    These are the scatter connections of Vinyals et al. (2019). Each frame of a stack has codes of its own, so
    the grid shows how things move, though no keypoint is tracked. The features come without those of the
    background, so a keypoint on scenery adds next to nothing.
    """

    def __init__(self, settings: KeypointAgentSettings, vision: Vision, stack: int) -> None:
        super().__init__()
        channels = settings.keypoint_channels
        self.embed = nn.Linear(vision.channels, _WIDTH)
        self.codes = nn.Parameter(torch.randn(stack, _WIDTH, channels) * math.sqrt(2 / _WIDTH))
        self.layers = conv(channels, Conv(2 * channels, stride=2), settings.batch_norm)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
            if isinstance(layer, nn.Conv2d):
                layer.bias = None  # blank places stay blank, and cannot drown the few that are not
        nn.init.zeros_(self.embed.bias)

    def encode(self, keypoints: Tensor, frames: Tensor | None) -> Tensor:
        stacks = keypoints.unflatten(0, (-1, len(self.codes)))
        codes = self.embed(_GAIN * stacks[..., 2:]).relu() @ self.codes
        grids = shares(stacks[..., :2].flatten(1, 2)).flatten(2).transpose(1, 2) @ codes.flatten(1, 2)
        return self.layers(grids.relu().unflatten(1, (_GRID, _GRID)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class MaskedEncoder(KeypointEncoder):
    """A CNN on the vision's features, blanked away from the keypoints. Their order cannot matter.

    The features take more room than the frame and little work, so they are made again from it. A stack's
    features are joined as channels, so that the first layer sees motion.
    """

    def __init__(self, settings: KeypointAgentSettings, vision: Vision, stack: int) -> None:
        super().__init__()
        self._std = settings.keypoint_std
        self._threshold = settings.mask_threshold
        self._shape = vision.shape
        self.features = copy.deepcopy(vision.feature_network()).requires_grad_(False).eval()
        layers = [Conv(settings.keypoint_channels, stride=stride) for stride in (1, 1, 2, 1)]
        self._channels = stack * vision.channels
        self.layers = convs(self._channels, layers, settings.batch_norm)
        for layer in self.layers.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
                layer.bias = None  # blank places stay blank, and cannot drown the few that are not

    def encode(self, keypoints: Tensor, frames: Tensor | None) -> Tensor:
        assert frames is not None
        with torch.no_grad():
            pixels = frames.reshape(-1, self._shape[2], *self._shape[:2])
            features = self.features(pixels.contiguous(memory_format=torch.channels_last))
            features *= (
                blobs(keypoints, self._std, features.shape[2:]).sum(1, keepdim=True) >= self._threshold
            )
        features = features.reshape(-1, self._channels, *features.shape[2:])
        return self.layers(features.contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
