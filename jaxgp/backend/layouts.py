"""The three execution layouts of a kernel, and the context that selects one during tracing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

import jax

CPU = "cpu"
KERNELS_VARIABLE = "JAXGP_KERNELS"


class Layout(Enum):
    """How the programs of a batch are mapped to a device."""

    BLOCKS = "a CPU steps through a cache-sized block of programs at a time"
    THREADS = "a GPU gives each program a thread of one kernel"
    LOCKSTEP = "a GPU steps through all programs at once, in ordinary XLA"


# `with layout_context(layout):` selects a layout. Jitted functions are retraced for each.
layout_context = jax.make_user_context(default_value=None)


def is_cpu(device: Any) -> bool:
    """Return whether `device`, a JAX device or a platform name, is a CPU."""
    return getattr(device, "platform", device) == CPU


def get_default_layout(device: Any) -> Layout:
    """Return the layout that needs no verification on `device`."""
    return Layout.BLOCKS if is_cpu(device) else Layout.LOCKSTEP


def get_layout() -> Layout:
    """Return the layout of the current context, or else that of the default device."""
    return layout_context.value or get_default_layout(
        jax.config.values["jax_default_device"] or jax.default_backend()
    )


@contextmanager
def use_engine_settings() -> Iterator[None]:
    """Disable x64 and set `layout_context` to the current layout, to skip first-use checks."""
    with jax.enable_x64(False), layout_context(get_layout()):
        yield


def is_cpu_layout() -> bool:
    """Return whether the code being traced targets a CPU."""
    return get_layout() is Layout.BLOCKS


def is_thread_layout() -> bool:
    """Return whether kernels are being traced for a single lane, which one GPU thread runs."""
    return get_layout() is Layout.THREADS


def is_native_code_enabled() -> bool:
    """Return whether kernels may be compiled to native code through XLA's private interfaces."""
    return os.environ.get(KERNELS_VARIABLE, "").lower() not in ("0", "off", "false", "no")
