"""Builds the source of a CUDA function, and represents its arrays as C expressions."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

# A C expression for each axis.
Index = Sequence[str]
Shape = tuple[int, ...]

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "float32": "float",
}
# An array of up to this many elements is computed eagerly, and stored in registers.
MAX_REGISTER_ELEMENTS = 8
# A larger constant is passed as a kernel parameter instead of being inlined in the source.
_MAX_INLINE_CONSTANT_SIZE = 256
# The size of a thread's widest store. XLA's buffers and local arrays are aligned to it.
CHUNK_BYTES = 16
# Shared memory for each thread's scratch arrays. More would limit the number of resident threads.
_MAX_SHARED_WORDS = 48


class UnsupportedOperationError(Exception):
    """A function cannot be translated to a CUDA kernel. The message gives the reason."""


def get_c_type(dtype: Any) -> str:
    """Return the C type of `dtype`, or raise `UnsupportedOperationError`."""
    if str(dtype) not in C_TYPES:
        raise UnsupportedOperationError(f"it has values of type {dtype}")
    return C_TYPES[str(dtype)]


@dataclass(frozen=True)
class Value:
    """An array, represented as a function from an index to a C expression. Most are never stored.

    Attributes:
        shape: The shape of the array.
        dtype: The dtype of its elements.
        get_element: Maps an index to the expression for that element.
        dependencies: The names of the local arrays that the expression reads.
        is_cheap: Whether the expression only reads memory, and so is cheap to repeat.
        pointer: A pointer to the elements, if they are contiguous in memory.
        local_name: The name of the local array that the elements fill, if any.
        is_aligned: Whether the last axis consists of complete, aligned chunks.
    """

    shape: Shape
    dtype: np.dtype
    get_element: Callable[[Index], str]
    dependencies: frozenset[str] = frozenset()
    is_cheap: bool = True
    pointer: str | None = None
    local_name: str | None = None
    is_aligned: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def make_view(self, shape: Shape, map_index: Callable[[Index], Index]) -> "Value":
        """Return a view whose element at `index` is this array's element at `map_index(index)`."""
        return Value(
            shape,
            self.dtype,
            lambda i: self.get_element(map_index(i)),
            self.dependencies,
            self.is_cheap,
        )


def collect_dependencies(values: Sequence[Value]) -> frozenset[str]:
    """Return the names of the local arrays that any of `values` reads."""
    return frozenset().union(*(value.dependencies for value in values))


def format_offset(index: Index, shape: Shape) -> str:
    """Return the C expression for the row-major offset of `index` in `shape`."""
    suffix = "ll" if math.prod(shape) >= 2**31 else ""
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    terms = (f"({i})*{n}{suffix}" for i, n in zip(index, strides, strict=True) if i != "0")
    return "+".join(terms) or "0"


def wrap_pointer(
    pointer: str,
    array_type: Any,
    dependencies: frozenset[str] = frozenset(),
    local_name: str | None = None,
) -> Value:
    """Create the `Value` at `pointer`, with the shape and dtype of `array_type`."""
    shape, dtype = tuple(array_type.shape), np.dtype(array_type.dtype)
    is_aligned = bool(shape) and shape[-1] * dtype.itemsize % CHUNK_BYTES == 0
    return Value(
        shape,
        dtype,
        lambda i: f"{pointer}[{format_offset(i, shape)}]",
        dependencies,
        True,
        pointer,
        local_name,
        is_aligned,
    )


def _get_unroll_pragma(trip_count: int) -> str:
    """Return a pragma that limits unrolling to 4 if `trip_count` > 8, to avoid register spills."""
    return "#pragma unroll 4\n" if trip_count > MAX_REGISTER_ELEMENTS else ""


class CodeBuilder:
    """Accumulates the source of one kernel.

    Attributes:
        rounding: Whether floats may currently be rounded differently from XLA.
        block_size: The number of threads in a block.
        is_serial: Whether each thread executes the step loop of one run.
        lines: The body of the kernel.
        definitions: The name of each definition that precedes the kernel, by its source.
        tables: The constants that are passed as parameters.
        locals: The line index of each local array's declaration, and its size in bytes.
    """

    def __init__(self, rounding: bool, block_size: int, is_serial: bool) -> None:
        self.rounding = rounding
        self.block_size = block_size
        self.is_serial = is_serial
        self._shared_words = 0
        self.lines: list[str] = []
        self.definitions: dict[str, str] = {}
        self.tables: list[np.ndarray] = []
        self.locals: dict[str, tuple[int, int]] = {}
        self._name_indices = count()

    def generate_name(self) -> str:
        return f"v{next(self._name_indices)}"

    @contextmanager
    def emit_block(self, header: str) -> Iterator[None]:
        self.lines.append(header + " {")
        yield
        self.lines.append("}")

    @contextmanager
    def emit_loops(self, shape: Shape, pragma: str = "") -> Iterator[list[str]]:
        """Emit nested loops over `shape`, and yield their index."""
        index = ["0" if size == 1 else self.generate_name() for size in shape]
        loops = (
            f"{pragma or _get_unroll_pragma(size)}for (int {i} = 0; {i} < {size}; {i}++)"
            for i, size in zip(index, shape, strict=True)
            if size != 1
        )
        with self.emit_block("\n".join(loops)):
            yield index

    def define_function(self, result_dtype: Any, operand_dtypes: Sequence[Any], body: str) -> str:
        """Define a device function whose parameters are named a, b and c, and return its name."""
        parameters = ", ".join(
            f"{get_c_type(x)} {name}" for x, name in zip(operand_dtypes, "abc", strict=False)
        )
        return self._add_definition(
            f"__device__ inline {get_c_type(result_dtype)} @({parameters}) {{ {body} }}"
        )

    def _add_definition(self, definition: str) -> str:
        if definition not in self.definitions:
            self.definitions[definition] = self.generate_name()
        return self.definitions[definition]

    def format_definitions(self) -> list[str]:
        return [text.replace("@", name) for text, name in self.definitions.items()]

    def define_constant(self, array: Any, dtype: Any) -> Value:
        element_type, array = get_c_type(dtype), np.asarray(array, dtype)
        bits = array.reshape(-1).view(f"u{array.itemsize}")
        if array.size and (bits == bits[0]).all():
            is_float = array.dtype.kind == "f"
            text = (
                f"__uint_as_float({bits[0]}u)"
                if is_float
                else f"(({element_type}){int(array.flat[0])})"
            )
            return Value(array.shape, array.dtype, lambda _: text)
        if 0 < array.size <= _MAX_INLINE_CONSTANT_SIZE and array.dtype.kind != "f":
            literals = ",".join(str(int(x)) for x in array.flat)
            table = f"alignas({CHUNK_BYTES}) __device__ const {element_type} @[] = {{{literals}}};"
            return wrap_pointer(self._add_definition(table), array)
        self.tables.append(array)
        return wrap_pointer(f"table{len(self.tables) - 1}", array)

    def declare_array(self, array_type: Any) -> Value:
        """Declare a local array with the shape and dtype of `array_type`."""
        name, size = self.generate_name(), max(math.prod(array_type.shape), 1)
        array = wrap_pointer(name, array_type, frozenset([name]), name)
        byte_count = size * array.dtype.itemsize
        aligned = "" if byte_count % CHUNK_BYTES else f"alignas({CHUNK_BYTES}) "
        self.locals[name] = len(self.lines), byte_count if size > MAX_REGISTER_ELEMENTS else 0
        self.lines.append(f"{aligned}{get_c_type(array_type.dtype)} {name}[{size}];")
        return array

    def declare_scratch(self, array_type: Any) -> Value:
        """Declare an uninitialised `array_type` array, in shared memory if its 32-bit words fit.

        Each thread has 48 shared words. Unlike local memory, shared memory has no penalty for
        indices that differ between threads.
        """
        shape, dtype = tuple(array_type.shape), np.dtype(array_type.dtype)
        size = math.prod(shape)
        if dtype.itemsize != 4 or not 0 < size <= _MAX_SHARED_WORDS - self._shared_words:
            return self.declare_array(array_type)
        self._shared_words += size
        name = self.generate_name()
        self.lines.append(f"__shared__ {get_c_type(dtype)} {name}[{size}][{self.block_size}];")

        def format_element(index: Index) -> str:
            return f"{name}[{format_offset(index, shape)}][threadIdx.x]"

        return Value(shape, dtype, format_element, frozenset([name]), local_name=name)

    def emit_assignment(self, target: Value, value: Value) -> None:
        """Emit stores of `value` to `target`, in 16-byte chunks if `target` is aligned."""
        if not target.is_aligned or target.size <= MAX_REGISTER_ELEMENTS:
            with self.emit_loops(value.shape) as i:
                self.lines.append(f"{target.get_element(i)} = {value.get_element(i)};")
            return
        chunk_length = CHUNK_BYTES // target.dtype.itemsize
        element_type = get_c_type(target.dtype)
        chunk_type = self._add_definition(
            f"struct alignas({CHUNK_BYTES}) @ {{ {element_type} part[{chunk_length}]; }};"
        )
        with self.emit_loops((*value.shape[:-1], value.shape[-1] // chunk_length)) as (
            *outer,
            chunk_index,
        ):
            first = [*outer, f"{chunk_index}*{chunk_length}"]
            if value.is_aligned:
                self.lines.append(
                    f"{chunk_type} chunk = *(const {chunk_type}*)&{value.get_element(first)};"
                )
            else:
                self.lines.append(f"{chunk_type} chunk;")
                with self.emit_loops((chunk_length,), "#pragma unroll\n") as (i,):
                    element = value.get_element([*outer, f"{chunk_index}*{chunk_length}+{i}"])
                    self.lines.append(f"chunk.part[{i}] = {element};")
            self.lines.append(f"*({chunk_type}*)&{target.get_element(first)} = chunk;")

    def copy_to_local(self, value: Value) -> Value:
        """Copy `value` to a new local array."""
        self.emit_assignment(copy := self.declare_array(value), value)
        return copy

    def materialise_value(self, value: Value) -> Value:
        """Store `value` in a local array, unless `value.is_cheap` is true."""
        return value if value.is_cheap else self.copy_to_local(value)

    def make_writable(self, value: Value, live_arrays: frozenset[str]) -> Value:
        """Return `value` if it is a local array that is not in `live_arrays`, and else a copy."""
        return (
            value
            if value.local_name and value.local_name not in live_arrays
            else self.copy_to_local(value)
        )

    def get_subarray(self, value: Value, index: Index) -> Value:
        """Return `value[index]`, for an index of its leading axes."""
        subarray = value.make_view(value.shape[len(index) :], lambda i: [*index, *i])
        if not value.pointer or subarray.size <= MAX_REGISTER_ELEMENTS:
            return subarray
        name, first = self.generate_name(), value.get_element([*index, *"0" * len(subarray.shape)])
        self.lines.append(f"auto {name} = &{first};")
        return wrap_pointer(name, subarray, value.dependencies)

    def store_results(
        self,
        targets: Sequence[Value],
        emit_results: Callable[[], Sequence[Value]],
        min_bytes: int = 1,
    ) -> None:
        """Store `emit_results()` in `targets`, in place for local arrays of `min_bytes` or more."""
        start = len(self.lines)
        for target, result in zip(targets, emit_results(), strict=True):
            line, size = self.locals.get(result.local_name or "", (-1, 0))
            if target.pointer and line >= start and size >= min_bytes:
                self.lines[line] = f"auto {result.local_name} = {target.pointer};"
                del self.locals[str(result.local_name)]
            else:
                self.emit_assignment(target, result)
