"""Seeded random JAX functions that cover every operation of the CUDA translator."""

from functools import partial
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgp.backend.cuda.launcher import wrap_gpu_kernel

INTEGER_DTYPES = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32)]
BOOL, FLOAT = np.dtype(bool), np.dtype(np.float32)
DTYPES = [*INTEGER_DTYPES, BOOL, FLOAT]
COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.min, lax.max]
LOGICAL = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
NUMERIC = [lax.add, lax.sub, lax.mul]
CUBE = partial(lax.integer_pow, y=3)
TO_EVEN = partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN)


def get_edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype == FLOAT:
        large = [2.0**31, 2.0**32, 255.5, 65536.0, 1e20, np.inf]
        return np.array(
            [0.0, np.nan, *(s * x for s in (1, -1) for x in [0.5, 1, 1.5, 2.5, *large])], dtype
        )
    limits = np.iinfo(dtype)
    near = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 33, 64, -1, -2, -32, limits.max // 2 + 1]
    return np.array([*near, limits.min, limits.min + 1, limits.max - 1, limits.max]).astype(dtype)


def draw_values(random, shape, dtype):
    """Draw a `shape` array of edge values, integers from -2 to 8 and random values, 1/3 each."""
    generator = np.random.default_rng(random.getrandbits(32))
    arbitrary = (
        generator.normal(size=shape) * 100
        if dtype == FLOAT
        else generator.integers(2**32, size=shape)
    )
    sources = [
        generator.choice(get_edge_values(dtype), shape),
        generator.integers(-2, 9, shape),
        arbitrary,
    ]
    return np.choose(
        generator.integers(3, size=shape), [np.asarray(x).astype(dtype) for x in sources]
    )


def apply_all_arithmetic(a, b):
    """Apply every elementwise operation that the dtype of `a` supports, independently."""
    unary, binary = [], list(COMPARISONS)
    if a.dtype != FLOAT:
        unary, binary = [lax.bitwise_not], binary + LOGICAL
    if a.dtype != BOOL:
        unary, binary = [*unary, lax.neg, lax.sign, lax.square, CUBE], binary + NUMERIC
        unary += [
            partial(lax.bitcast_convert_type, new_dtype=x)
            for x in [*INTEGER_DTYPES, FLOAT]
            if x.itemsize == a.itemsize
        ]
        binary += [lambda a, b: lax.clamp(b, a, lax.max(b, b + b))]
    if a.dtype in INTEGER_DTYPES:
        unary, binary = (
            [*unary, lax.population_count, lax.clz],
            [*binary, *SHIFTS, lax.div, lax.rem, lax.mulhi],
        )
    if a.dtype.kind in "if":
        unary += [lax.abs]
    if a.dtype == FLOAT:
        unary += [lax.floor, lax.ceil, lax.is_finite, lax.round, TO_EVEN]
    unary += [partial(lax.convert_element_type, new_dtype=x) for x in DTYPES]
    return [f(a) for f in unary] + [f(a, b) for f in binary]


class ProgramGenerator:
    """Applies random operations to arrays drawn from all previous results.

    Arrays remain in use after they are updated, which tests in-place updates.
    """

    def __init__(self, seed, arrays, depth=0):
        self.random, self.arrays, self.depth = Random(seed), list(arrays), depth

    def draw_value(self, shape=None, dtype=None):
        x = self.random.choice(self.arrays[-4:] if self.random.random() < 0.5 else self.arrays)
        x = x if shape is None or x.shape == tuple(shape) else jnp.resize(x, tuple(shape))
        return x if dtype is None else x.astype(dtype)

    def draw_array(self):
        return jnp.atleast_1d(self.draw_value())

    def draw_indices(self, *shape):
        return self.draw_value(shape, self.random.choice(INTEGER_DTYPES))

    def draw_axis(self, x):
        return self.random.randrange(x.ndim)

    def apply_operations(self, step_count):
        for _ in range(step_count):
            operations = ARRAY_OPERATIONS + (CONTROL_FLOW_OPERATIONS if self.depth < 2 else [])
            results = jax.tree.leaves(self.random.choice(operations)(self))
            self.arrays += [x for x in results if 0 < x.size <= 200 and x.ndim <= 3]
        return self

    def create_inner_function(self, templates, captured=()):
        """Create a random function whose results have the shapes and dtypes of `templates`."""
        seed = self.random.getrandbits(32)

        def apply_random_operations(*arrays):
            generator = ProgramGenerator(
                seed, [*captured, *arrays], self.depth + 1
            ).apply_operations(3)
            return [generator.draw_value(x.shape, x.dtype) for x in templates]

        return apply_random_operations

    def apply_arithmetic(self):
        x = self.draw_value(dtype=self.random.choice(INTEGER_DTYPES))
        operation = self.random.choice(
            [*COMPARISONS, *LOGICAL, *SHIFTS, *NUMERIC, lax.div, lax.rem]
        )
        return operation(x, self.draw_value(self.random.choice([x.shape, ()]), x.dtype))

    def apply_table_lookup(self):
        table = draw_values(
            self.random, (self.random.choice([3, 32, 300]),), self.random.choice(DTYPES)
        )
        return jnp.take(table, self.draw_indices(12), mode="clip"), jnp.arange(7)

    def apply_select(self):
        x, count = self.draw_value(), self.random.choice([2, 3])
        which = (
            self.draw_value(x.shape, BOOL) if count == 2 else self.draw_value(x.shape, np.int32) % 3
        )
        return lax.select_n(
            which, x, *(self.draw_value(x.shape, x.dtype) for _ in range(count - 1))
        )

    def apply_rearrangement(self):
        x = self.draw_array()
        order = self.random.sample(range(x.ndim), x.ndim)
        return self.random.choice(
            [
                lambda: x.transpose(order),
                lambda: x.reshape([x.shape[k] for k in order]),
                lambda: lax.rev(x, order[:1]),
                lambda: jnp.broadcast_to(
                    jnp.expand_dims(x, order[0]), (*x.shape[: order[0]], 2, *x.shape[order[0] :])
                ),
                lambda: jnp.tile(x, 2),
                lambda: jnp.squeeze(lax.optimization_barrier(jnp.array(lax.stop_gradient(x)))),
                lambda: lax.slice_in_dim(
                    x, x.shape[order[0]] // 3, None, self.random.randint(1, 2), order[0]
                ),
                lambda: jnp.array_split(x, 2, order[0]),
                lambda: jnp.unstack(x, axis=order[0])[:2],
            ]
        )()

    def apply_concatenation(self):
        x = self.draw_array()
        pieces = [x, self.draw_value(x.shape, x.dtype)]
        return self.random.choice([jnp.stack, jnp.concatenate])(pieces, self.draw_axis(x))

    def apply_padding(self):
        x, draw_integer = self.draw_array(), self.random.randint
        margins = [(draw_integer(-1, 2), draw_integer(1, 2), draw_integer(0, 1)) for _ in x.shape]
        return lax.pad(x, self.draw_value((), x.dtype), margins)

    def draw_window(self, x):
        dtype = self.random.choice(INTEGER_DTYPES)
        shape = [self.random.choice([n, self.random.randint(1, n)]) for n in x.shape]
        return [self.draw_value((), dtype) for _ in shape], shape

    def apply_dynamic_slice(self):
        x = self.draw_array()
        return lax.dynamic_slice(x, *self.draw_window(x))

    def apply_dynamic_update(self):
        x = self.draw_array()
        starts, shape = self.draw_window(x)
        return lax.dynamic_update_slice(x, self.draw_value(shape, x.dtype), starts)

    def fill_scratch(self):
        rows = lax.empty((2, 16), np.uint8)
        return rows.at[0].set(self.draw_value((16,), np.uint8)).at[1].set(3)

    def apply_gather(self):
        x, mode = self.draw_array(), self.random.choice(["clip", "fill"])
        axis = self.draw_axis(x)
        if self.random.random() < 0.5:
            return jnp.take(x, self.draw_indices(self.random.choice([1, 3, 10])), axis, mode=mode)
        return jnp.take_along_axis(x, self.draw_indices(*x.shape), axis, mode=mode)

    def apply_scatter(self):
        x = self.draw_array().astype(self.random.choice(INTEGER_DTYPES))
        method = self.random.choice(["set", "add", "subtract", "multiply", "min", "max"])
        # With repeated indices, XLA may set either value.
        indices = (slice(None),) * self.draw_axis(x) + (
            self.draw_value((1 if method == "set" else 4,), np.int32),
        )
        updates = self.draw_value(x[indices].shape, x.dtype)
        return getattr(x.at[indices], method)(updates, mode=self.random.choice(["clip", "drop"]))

    def apply_reduction(self):
        x = self.draw_array().astype(self.random.choice(INTEGER_DTYPES))
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        names = ["sum", "prod", "min", "max", "and", "or", "xor"]
        return getattr(lax, f"reduce_{self.random.choice(names)}")(x, tuple(axes))

    def apply_arg_reduction(self):
        x = self.draw_array()
        return self.random.choice([jnp.argmin, jnp.argmax])(x, self.draw_axis(x))

    def apply_cumulative(self):
        x = self.draw_array().astype(self.random.choice(INTEGER_DTYPES))
        operation = self.random.choice([lax.cumsum, lax.cumprod, lax.cummin, lax.cummax])
        return operation(x, self.draw_axis(x), self.random.random() < 0.5)

    def draw_three_values(self):
        return [self.draw_value() for _ in range(3)]

    def apply_call(self):
        return jax.jit(self.create_inner_function(self.draw_three_values()))(
            *self.draw_three_values()
        ), jax.nn.relu(self.draw_value(dtype=np.int32))

    def apply_loop(self):
        carried = self.draw_three_values()
        step = self.create_inner_function(carried, self.draw_three_values()[:1])
        return lax.fori_loop(
            0, self.draw_value((), np.int32) & 3, lambda n, x: step(n, *x), carried
        )

    def apply_scan(self):
        carried = self.draw_three_values()
        body = self.create_inner_function(
            [*carried, self.draw_value()], self.draw_three_values()[:1]
        )

        def scan_step(carried, row):
            *carried, collected = body(row, *carried)
            return carried, collected

        return lax.scan(
            scan_step, carried, self.draw_array()[:3], reverse=self.random.random() < 0.5
        )

    def apply_switch(self):
        templates = self.draw_three_values()
        return lax.switch(
            self.draw_value((), np.int32),
            [self.create_inner_function(templates) for _ in range(3)],
            *templates,
        )

    def apply_nested_kernel(self):
        seed, shared, rows = self.random.getrandbits(32), self.draw_value(), self.draw_array()
        kernel = wrap_gpu_kernel(
            "inner",
            lambda row: ProgramGenerator(seed, [shared, row], 2).apply_operations(3).arrays[-2:],
        )
        return jax.vmap(kernel, self.draw_axis(rows))(rows)


ARRAY_OPERATIONS = [
    ProgramGenerator.apply_arithmetic,
    ProgramGenerator.apply_table_lookup,
    ProgramGenerator.apply_select,
    ProgramGenerator.apply_concatenation,
    ProgramGenerator.apply_padding,
    ProgramGenerator.fill_scratch,
    ProgramGenerator.apply_dynamic_slice,
    ProgramGenerator.apply_gather,
    ProgramGenerator.apply_reduction,
    ProgramGenerator.apply_arg_reduction,
    ProgramGenerator.apply_cumulative,
    *(
        ProgramGenerator.apply_rearrangement,
        ProgramGenerator.apply_dynamic_update,
        ProgramGenerator.apply_scatter,
    )
    * 2,
]
CONTROL_FLOW_OPERATIONS = [
    ProgramGenerator.apply_call,
    ProgramGenerator.apply_loop,
    ProgramGenerator.apply_scan,
    ProgramGenerator.apply_switch,
    ProgramGenerator.apply_nested_kernel,
]


def generate_program(seed, lane_count):
    """Return a function of 12 operations generated from `seed`, and `lane_count` argument sets."""
    random = Random(seed)
    shapes = [(), (5,), (32,), (3, 16), (2, 3, 4)]
    arguments = [
        draw_values(random, (lane_count, *shape), random.choice(DTYPES)) for shape in shapes
    ]
    return (
        lambda *arrays: ProgramGenerator(seed, arrays).apply_operations(12).arrays[len(arrays) :],
        arguments,
    )
