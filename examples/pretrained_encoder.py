"""A frozen encoder for colour images: the first half of a ResNet-18 that was trained on ImageNet.

It needs model.safetensors of timm/resnet18.a1_in1k, from Hugging Face, as resnet18.safetensors.

tenon train --env CarRacing-v3 --normalize-observations false \
    --encoder examples/pretrained_encoder.py:FrozenResNet
"""

import equinox as eqx
import jax
import numpy as np
from safetensors.numpy import load_file

MEAN, STD = np.float32([[[[0.485, 0.456, 0.406]]], [[[0.229, 0.224, 0.225]]]])
BLOCKS = {"layer1.0": 1, "layer1.1": 1, "layer2.0": 2, "layer2.1": 1}


class FrozenResNet(eqx.Module):
    frozen: dict[str, np.ndarray]  # NumPy arrays are constants, which aren't trained or saved.
    head: eqx.nn.Linear

    def __init__(self, space, key, path="resnet18.safetensors"):
        weights = load_file(path)
        self.frozen = {x: y for x, y in weights.items() if x.startswith(("conv1", "bn1", *BLOCKS))}
        rows, columns = (-(-side // 8) for side in space.shape[:2])
        self.head = eqx.nn.Linear(128 * rows * columns, 256, key=key)

    def __call__(self, image):
        return jax.nn.relu(self.head(self.features(image).ravel()))

    def features(self, image):
        # Without normalize_observations, the bytes 0 and 255 arrive as -1 and 1.
        x = jax.nn.relu(self.layer(((image + 1) / 2 - MEAN) / STD, "conv1", "bn1", stride=2))
        window, strides, margins = (3, 3, 1), (2, 2, 1), [(1, 1), (1, 1), (0, 0)]
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, strides, margins)
        for name, stride in BLOCKS.items():
            y = jax.nn.relu(self.layer(x, f"{name}.conv1", f"{name}.bn1", stride))
            if stride > 1:
                x = self.layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = jax.nn.relu(x + self.layer(y, f"{name}.conv2", f"{name}.bn2"))
        return x

    def layer(self, x, convolution, norm, stride=1):
        """Applies a convolution, and a batch normalization by its stored statistics."""
        names = "weight", "bias", "running_mean", "running_var"
        gain, bias, mean, variance = (self.frozen[f"{norm}.{x}"][None, None] for x in names)
        kernel = self.frozen[f"{convolution}.weight"].transpose(2, 3, 1, 0)
        margins, axes = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x[None], kernel, (stride,) * 2, margins, None, None, axes)
        return (x[0] - mean) * (gain / np.sqrt(variance + 1e-5)) + bias
