"""ResNets (He et al., 2016) with torchvision's layers and names, frozen norms, and a batch's padding kept out.

`filled` is the (N, 2) part of a map that the images would have alone.
"""

from torch import Tensor, nn

from .. import ops

WIDTHS = (64, 128, 256, 512)
BLOCK_COUNTS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
RESIDUAL_SCALE = 0.2  # with random weights and no statistics, the residual sums would otherwise explode


class ResNet(nn.Module):
    """Images to the outputs of the last `n_maps` of the four stages, whose strides are 4 to 32."""

    masks_padding = True

    def __init__(self, depth: int, n_maps: int):
        super().__init__()
        block = Bottleneck if depth >= 50 else BasicBlock
        self.channels = [width * block.expansion for width in WIDTHS[-n_maps:]]
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), ops.FrozenNorm(64)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        inputs = 64
        for number, (width, count) in enumerate(zip(WIDTHS, BLOCK_COUNTS[depth], strict=True), 1):
            first = block(inputs, width, stride=1 if number == 1 else 2)
            inputs = width * block.expansion
            self.add_module(f"layer{number}", Stage(first, *(block(inputs, width) for _ in range(count - 1))))

    def forward(self, x: Tensor, filled: Tensor | None = None) -> list[Tensor]:
        x = ops.call(self.maxpool, ops.convolve(x, self.conv1, self.bn1, self.relu))
        x = ops.masked(x, None if filled is None else filled // 4)
        outputs = []
        for number, stride in enumerate((4, 4, 8, 16), 1):
            x = ops.call(self.get_submodule(f"layer{number}"), x, None if filled is None else filled // stride)
            outputs.append(x)
        return outputs[-len(self.channels) :]


class Stage(nn.Sequential):
    masks_padding = True

    def forward(self, x: Tensor, filled: Tensor | None = None) -> Tensor:
        for block in self:
            x = ops.call(block, x, filled)
            if filled is not None and getattr(block, "stride", 1) == 2:
                filled = filled // 2
        return x


class BasicBlock(nn.Module):
    masks_padding = True
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int = 1):
        super().__init__()
        self.stride = stride
        self.conv1, self.bn1 = convolution(inputs, width, 3, stride), ops.FrozenNorm(width)
        self.conv2, self.bn2 = convolution(width, width, 3), ops.FrozenNorm(width)
        self.bn2.scale.fill_(RESIDUAL_SCALE)
        self.relu = nn.ReLU()
        self.downsample = shortcut_projection(inputs, width, stride)

    def forward(self, x: Tensor, filled: Tensor | None = None) -> Tensor:
        """The padding of `x` is zero, and so is that of the result."""
        shortcut = x if self.downsample is None else self.downsample(x)
        filled = None if filled is None else filled // self.stride
        x = ops.convolve(x, self.conv1, self.bn1, self.relu, sizes=filled)
        return ops.convolve(x, self.conv2, self.bn2, self.relu, residual=shortcut, sizes=filled)


class Bottleneck(nn.Module):
    masks_padding = True
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int = 1):
        super().__init__()
        self.stride, outputs = stride, width * self.expansion
        self.conv1, self.bn1 = convolution(inputs, width, 1), ops.FrozenNorm(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), ops.FrozenNorm(width)
        self.conv3, self.bn3 = convolution(width, outputs, 1), ops.FrozenNorm(outputs)
        self.bn3.scale.fill_(RESIDUAL_SCALE)
        self.relu = nn.ReLU()
        self.downsample = shortcut_projection(inputs, outputs, stride)

    def forward(self, x: Tensor, filled: Tensor | None = None) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        x = ops.convolve(x, self.conv1, self.bn1, self.relu, sizes=filled)  # only the 3x3 reads past an edge
        x = ops.convolve(x, self.conv2, self.bn2, self.relu)
        return ops.convolve(x, self.conv3, self.bn3, self.relu, residual=shortcut)


def shortcut_projection(inputs: int, outputs: int, stride: int) -> nn.Module | None:
    return (
        None if inputs == outputs else ops.Sequential(convolution(inputs, outputs, 1, stride), ops.FrozenNorm(outputs))
    )


def convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv
