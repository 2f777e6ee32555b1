import functools

import numpy as np
import pytest
import torch
from helpers import make_trainer, work_until
from task_envs import Lamp
from torch.nn import functional as F

from okulo.nn.shifts import shifted


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("most", [1, 4, 9])
def test_a_shift_is_a_crop_of_the_image_with_its_edges_repeated(layout, most):
    stream = torch.Generator().manual_seed(most)
    images = torch.rand(40, 3, 7, 5, generator=stream).contiguous(memory_format=layout)
    offsets = torch.randint(-most, most + 1, (40, 2), generator=stream)
    padded = F.pad(images, [most] * 4, mode="replicate")
    crops = [x[:, y : y + 7, z : z + 5] for x, (y, z) in zip(padded, offsets + most, strict=True)]
    assert shifted(images, offsets, most).equal(torch.stack(crops))


class Still(Lamp):
    def render(self):
        return np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


def test_a_fixed_background_vanishes_however_it_is_shifted():
    env = functools.partial(Still, continuous=True)
    trainer = work_until(make_trainer("sac", env, from_pixels=True, pixel_size=32, batch_size=4), 32)
    drawn = trainer.replay.sample(16, 1, 1, trainer.rng)
    assert trainer.preprocessed(trainer.replayed(drawn.observations))["observation"].abs().max() < 1e-3
