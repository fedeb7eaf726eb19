"""Trees as padded postfix arrays."""

from jaxgp.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "language": ("Language", "PAD", "Tree"),
        "interpreter": ("PrimitiveSpace", "Values"),
        "primitives": ("Primitives",),
        "postfix": ("depth", "is_valid", "size", "span"),
        "sampling": ("draw", "draw_ramped"),
        "space": ("TreeSpace",),
        "splicing": ("splice",),
        "text": ("from_text", "to_text"),
    },
)
