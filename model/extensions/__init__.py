"""Beyond the paper: the feature pyramid, ResNet, MMDetection's other samplers, and fitting anchors to data."""
