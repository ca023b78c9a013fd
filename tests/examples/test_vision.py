"""The image model's example, against Pillow and timm."""

import numpy as np
import pytest
from PIL import Image

import classify

pytestmark = pytest.mark.long
PRETRAINED = "timm/resnet18.a1_in1k"


def picture(height, width):
    """Smooth colours, sharp edges and noise, so that a resize which aliases or is off by a pixel would show."""
    generator = np.random.default_rng(height)
    smooth = Image.fromarray(generator.integers(0, 256, (5, 7, 3), np.uint8)).resize((width, height))
    y, x = np.indices((height, width))
    stripes = (x // 9 + y // 13) % 2 * 60 * (x > width / 2)
    return (np.asarray(smooth) + stripes[..., None] + generator.integers(-30, 30, (height, width, 3))).clip(0, 255)


def test_pictures_of_any_size_get_timms_logits():
    import timm
    import torch

    pictures = [picture(*shape).astype(np.uint8) for shape in ((333, 517), (97, 64))]
    theirs = timm.create_model(f"hf-hub:{PRETRAINED}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    batch = torch.stack([transform(Image.fromarray(each)) for each in pictures])
    wanted = theirs(batch).detach().numpy()

    ours = classify.ResNet18(classify.fetch(PRETRAINED))
    prepared = np.stack([ours.prepare(each) for each in pictures])
    levels = np.abs(prepared - batch.permute(0, 2, 3, 1).numpy()) * 255 * 0.224
    assert levels.max() < 2.2 and levels.mean() < 0.05  # Pillow's weights have 22 bits, so a tie may round otherwise.
    logits, best = ours(prepared)
    print(f"the logits differ by at most {np.abs(logits - wanted).max():.4f}, and deviate by {wanted.std():.2f}")
    assert np.abs(logits - wanted).max() < wanted.std() / 32
    assert best.tolist() == wanted.argmax(-1).tolist()
