"""Artificial ants: trails, the world and the programs that walk it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
