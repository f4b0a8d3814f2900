"""Options, metrics, run folders and pictures. Names load on first use, so that `--help` needs no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
