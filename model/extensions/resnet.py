"""ResNet-50 (He et al., 2016) with torchvision's layers and names, frozen norms, and a batch's padding kept out.

`filled` is the (N, 2) part of a map that the images would have alone.
"""

from torch import Tensor, nn

from .. import ops

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # width, blocks
EXPANSION = 4


class ResNet50(nn.Module):
    """Images to the outputs of the four stages, at strides 4 to 32."""

    masks_padding = True
    channels = tuple(width * EXPANSION for width, _ in STAGES)

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), ops.FrozenNorm(64)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs = 64
        for number, (width, count) in enumerate(STAGES, 1):
            first = Bottleneck(inputs, width, stride=1 if number == 1 else 2)
            inputs = width * EXPANSION
            self.add_module(f"layer{number}", Stage(first, *(Bottleneck(inputs, width) for _ in range(count - 1))))

    def forward(self, x: Tensor, filled: Tensor | None = None) -> list[Tensor]:
        x = self.maxpool(ops.convolve(x, self.conv1, self.bn1, self.relu))
        outputs = []
        for number, stride in enumerate((4, 4, 8, 16), 1):
            x = ops.call(self.get_submodule(f"layer{number}"), x, None if filled is None else filled // stride)
            outputs.append(x)
        return outputs


class Stage(nn.Sequential):
    masks_padding = True

    def forward(self, x: Tensor, filled: Tensor | None = None) -> Tensor:
        for block in self:
            x = ops.call(block, x, filled)
            if filled is not None and getattr(block, "stride", 1) == 2:
                filled = filled // 2
        return x


class Bottleneck(nn.Module):
    masks_padding = True

    def __init__(self, inputs: int, width: int, stride: int = 1):
        super().__init__()
        self.stride, outputs = stride, width * EXPANSION
        self.conv1, self.bn1 = convolution(inputs, width, 1), ops.FrozenNorm(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), ops.FrozenNorm(width)
        self.conv3, self.bn3 = convolution(width, outputs, 1), ops.FrozenNorm(outputs)
        self.bn3.scale.fill_(0.2)  # with random weights and no statistics, 16 residual sums would explode
        self.relu = nn.ReLU()
        self.downsample = None
        if inputs != outputs:
            self.downsample = ops.Sequential(convolution(inputs, outputs, 1, stride), ops.FrozenNorm(outputs))

    def forward(self, x: Tensor, filled: Tensor | None = None) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        x = ops.convolve(x, self.conv1, self.bn1, self.relu, sizes=filled)  # only the 3x3 reads past an edge
        x = ops.convolve(x, self.conv2, self.bn2, self.relu)
        return ops.convolve(x, self.conv3, self.bn3, self.relu, residual=shortcut)


def convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv
