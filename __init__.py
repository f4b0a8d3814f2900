"""A faithful, readable and fast Faster R-CNN. Names load on first use, so that `frcnn --help` needs no torch."""

if __package__:  # tools that scan a clone import this file on its own
    import lazy_loader

    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
