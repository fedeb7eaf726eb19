"""Genetic-programming experiments in large batches with JAX.

Names are loaded on first use, so importing jaxgp is fast and changes no JAX setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

__version__ = "0.1.0"
