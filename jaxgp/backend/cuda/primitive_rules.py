"""Translation rules for JAX's array primitives, as C expressions for one result element.

Data-dependent indices are clamped as in XLA, so no input causes an out-of-bounds access.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from jaxgp.backend.cuda.code_builder import (
    MAX_REGISTER_ELEMENTS,
    CodeBuilder,
    Index,
    Shape,
    UnsupportedOperationError,
    Value,
    collect_dependencies,
    format_offset,
    get_c_type,
    wrap_pointer,
)
from jaxgp.backend.cuda.scalar_ops import define_scalar_op


@dataclass(frozen=True)
class Operation:
    """One equation of a jaxpr. `get_live_arrays()` names the local arrays that are read later."""

    builder: CodeBuilder
    primitive_name: str
    operands: list[Value]
    params: dict[str, Any]
    results: list[Any]
    get_live_arrays: Callable[[], frozenset[str]]

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.results[0].dtype

    def make_result(
        self, get_element: Callable[[Index], str], *inputs: Value, is_cheap: bool = True
    ) -> Value:
        """Create the result from an element expression that reads `inputs`."""
        is_cheap &= all(value.is_cheap for value in inputs)
        return Value(self.shape, self.dtype, get_element, collect_dependencies(inputs), is_cheap)

    def define_binary_op(self, name: str) -> Callable[..., str]:
        return define_scalar_op(self.builder, name, [self.dtype] * 2, self.dtype)


type Rule = Callable[[Operation], Value | list[Value]]
RULES: dict[str, Rule] = {}


def register_rule[R: Rule](*names: str) -> Callable[[R], R]:
    """Return a decorator that registers a translation rule for the primitives `names`."""

    def add_rule(function: R) -> R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return add_rule


def _remove_axes(index: Index, axes: Sequence[int]) -> list[str]:
    return [i for axis, i in enumerate(index) if axis not in axes]


def _replace_axis(index: Index, axis: int, i: str) -> list[str]:
    return [*index[:axis], i, *index[axis + 1 :]]


def _get_broadcast_element(value: Value, index: Index) -> str:
    """Return the element of `value` at `index`, broadcasting scalars and axes of size 1."""
    return value.get_element(
        ["0" if size == 1 else i for i, size in zip(index, value.shape, strict=False)]
    )


def _format_conditional(conditions: Sequence[str], choices: Sequence[str]) -> str:
    """Format a chain of conditional expressions. The last choice needs no condition."""
    tests = (
        f"{test} ? {choice} : " for test, choice in zip(conditions, choices[:-1], strict=False)
    )
    return f"({''.join(tests)}{choices[-1]})"


def _map_elements(
    op: Operation, format_expression: Callable[..., str], is_cheap: bool = False
) -> Value:
    operands = op.operands
    return op.make_result(
        lambda i: format_expression(*(_get_broadcast_element(value, i) for value in operands)),
        *operands,
        is_cheap=is_cheap,
    )


def translate_elementwise(op: Operation) -> Value:
    """Translate an elementwise primitive. This is the default rule."""
    if not op.operands or len(op.results) > 1:
        raise UnsupportedOperationError(f"it uses {op.primitive_name}")
    name = op.primitive_name
    if name == "round":
        name = "round_to_even" if op.params["rounding_method"] else "round_away"
    format_expression = define_scalar_op(op.builder, name, [x.dtype for x in op.operands], op.dtype)
    # Converting an integer again at each use costs less than storing the result.
    is_integer_cast = name == "convert_element_type" and op.operands[0].dtype.kind != "f"
    return _map_elements(op, format_expression, is_integer_cast or name == "bitcast_convert_type")


@register_rule("bitcast_convert_type")
def _translate_bitcast(op: Operation) -> Value:
    """Translate a bitcast. If the widths differ, the last axis indexes parts of the wider type."""
    (x,) = op.operands
    if x.dtype.itemsize == op.dtype.itemsize:
        return translate_elementwise(op)
    if "f" in (x.dtype.kind, op.dtype.kind):
        raise UnsupportedOperationError("it bitcasts a float to or from another width")
    x, bits = op.builder.materialise_value(x), 8 * min(x.dtype.itemsize, op.dtype.itemsize)

    def format_element(index: Index) -> str:
        if len(op.shape) > len(x.shape):
            expression = f"{x.get_element(index[:-1])} >> ({index[-1]})*{bits}"
        else:
            parts = (x.get_element([*index, str(part)]) for part in range(x.shape[-1]))
            unsigned = f"(unsigned)({get_c_type(f'uint{bits}')})"
            expression = " | ".join(f"{unsigned}{x} << {k * bits}" for k, x in enumerate(parts))
        return f"(({get_c_type(op.dtype)})({expression}))"

    return op.make_result(format_element, x)


@register_rule("select_n")
def _translate_select(op: Operation) -> Value:
    def format_selection(selector: str, *cases: str) -> str:
        return _format_conditional([f"{selector} <= {n}" for n in range(len(cases))], cases)

    if len(op.operands) != 3:
        return _map_elements(op, format_selection)
    condition, target, replacement = op.operands
    is_writable = (
        target.local_name
        and target.local_name not in op.get_live_arrays() | replacement.dependencies
    )
    if not condition.shape and target.size > MAX_REGISTER_ELEMENTS and is_writable:
        with op.builder.emit_block(f"if ({condition.get_element([])})"):
            op.builder.emit_assignment(target, replacement)
        return target
    # A function call evaluates both operands, which avoids thread divergence.
    select_function = op.builder.define_function(
        op.dtype, [x.dtype for x in op.operands], "return a ? c : b;"
    )
    return _map_elements(op, lambda *operands: f"{select_function}({', '.join(operands)})")


@register_rule("clamp")
def _translate_clamp(op: Operation) -> Value:
    minimum, maximum = op.define_binary_op("min"), op.define_binary_op("max")
    return _map_elements(op, lambda low, x, high: minimum(maximum(x, low), high))


@register_rule("integer_pow")
def _translate_integer_pow(op: Operation) -> Value:
    exponent = op.params["y"]
    is_exact = op.dtype.kind != "f" or 1 <= exponent <= 3
    if not is_exact and op.builder.rounding:
        return _map_elements(op, lambda base: f"powf({base}, {exponent}.f)")
    if not is_exact or not 1 <= exponent <= 32:
        raise UnsupportedOperationError(f"it raises to the power {exponent}")
    multiply, product = op.define_binary_op("mul"), "a"
    for _ in range(exponent - 1):
        product = multiply(product, "a")
    function = op.builder.define_function(op.dtype, [op.dtype], f"return {product};")
    return _map_elements(op, lambda base: f"{function}({base})")


@register_rule("optimization_barrier", "copy", "reshard", "stop_gradient")
def _translate_identity(op: Operation) -> list[Value]:
    return op.operands


@register_rule("empty")
def _translate_empty(op: Operation) -> Value:
    return op.builder.declare_scratch(op.results[0])


@register_rule("iota")
def _translate_iota(op: Operation) -> Value:
    return op.make_result(lambda i: f"(({get_c_type(op.dtype)})({i[op.params['dimension']]}))")


@register_rule("broadcast_in_dim")
def _translate_broadcast(op: Operation) -> Value:
    (x,), axes = op.operands, op.params["broadcast_dimensions"]
    if x.size == math.prod(op.shape) and list(axes) == sorted(axes):
        return _translate_reshape(op)
    x = op.builder.materialise_value(x)
    return op.make_result(lambda i: _get_broadcast_element(x, [i[axis] for axis in axes]), x)


@register_rule("tile")
def _translate_tile(op: Operation) -> Value:
    x = op.builder.materialise_value(op.operands[0])
    return x.make_view(op.shape, lambda i: [f"({j})%{n}" for j, n in zip(i, x.shape, strict=True)])


@register_rule("reshape", "squeeze")
def _translate_reshape(op: Operation) -> Value:
    (x,) = op.operands
    if op.primitive_name == "reshape" and op.params["dimensions"] is not None:
        raise UnsupportedOperationError("it transposes in a reshape")
    if x.pointer:
        return wrap_pointer(x.pointer, op.results[0], x.dependencies, x.local_name)

    def map_index(index: Index) -> Index:
        if [n for n in x.shape if n != 1] == [n for n in op.shape if n != 1]:
            nontrivial_indices = (i for i, size in zip(index, op.shape, strict=True) if size != 1)
            return ["0" if size == 1 else next(nontrivial_indices) for size in x.shape]
        offset = format_offset(index, op.shape)
        return [f"({offset})/{math.prod(x.shape[k + 1 :])}%{n}" for k, n in enumerate(x.shape)]

    return x.make_view(op.shape, map_index)


@register_rule("transpose")
def _translate_transpose(op: Operation) -> Value:
    (x,), order = op.operands, list(op.params["permutation"])
    nontrivial_axes = [axis for axis in order if x.shape[axis] != 1]
    if nontrivial_axes == sorted(nontrivial_axes):
        return _translate_reshape(op)
    return x.make_view(op.shape, lambda i: [i[order.index(axis)] for axis in range(len(i))])


@register_rule("rev")
def _translate_reverse(op: Operation) -> Value:
    def map_index(index: Index) -> Index:
        axes = op.params["dimensions"]
        return [f"{op.shape[k] - 1}-({i})" if k in axes else i for k, i in enumerate(index)]

    return op.operands[0].make_view(op.shape, map_index)


def _make_window(value: Value, starts: Sequence[Any], shape: Shape) -> Value:
    if shape == value.shape:
        return value
    window = value.make_view(shape, lambda i: [f"{s}+{j}" for s, j in zip(starts, i, strict=True)])
    return replace(window, is_aligned=value.is_aligned and shape[-1] == value.shape[-1])


@register_rule("slice")
def _translate_slice(op: Operation) -> Value:
    (x,), starts, steps = op.operands, op.params["start_indices"], op.params["strides"]
    if steps is None:
        return _make_window(x, starts, op.shape)
    return x.make_view(
        op.shape, lambda i: [f"{s}+({j})*{n}" for s, j, n in zip(starts, i, steps, strict=True)]
    )


@register_rule("split")
def _translate_split(op: Operation) -> list[Value]:
    x, axis = op.builder.materialise_value(op.operands[0]), op.params["axis"]
    starts = accumulate(op.params["sizes"], initial=0)
    return [
        _make_window(x, _replace_axis(["0"] * len(x.shape), axis, str(start)), result.shape)
        for start, result in zip(starts, op.results, strict=False)
    ]


@register_rule("unstack")
def _translate_unstack(op: Operation) -> list[Value]:
    x, axis = op.builder.materialise_value(op.operands[0]), op.params["axis"]

    def get_slice(index: int) -> Value:
        return x.make_view(op.shape, lambda i: [*i[:axis], str(index), *i[axis:]])

    return [get_slice(index) for index in range(x.shape[axis])]


@register_rule("stack")
def _translate_stack(op: Operation) -> Value:
    x, axis = op.operands, op.params["axis"]

    def format_element(i: Index) -> str:
        tests = [f"({i[axis]}) == {position}" for position in range(len(x))]
        return _format_conditional(
            tests, [operand.get_element(_remove_axes(i, [axis])) for operand in x]
        )

    return op.make_result(format_element, *x)


@register_rule("concatenate")
def _translate_concatenate(op: Operation) -> Value:
    x, axis = op.operands, op.params["dimension"]
    starts = list(accumulate((operand.shape[axis] for operand in x), initial=0))

    def format_element(i: Index) -> str:
        operands = zip(x, starts, strict=False)
        choices = [
            operand.get_element(_replace_axis(i, axis, f"{i[axis]}-{start}"))
            for operand, start in operands
        ]
        return _format_conditional([f"{i[axis]} < {end}" for end in starts[1:]], choices)

    return op.make_result(format_element, *x)


@register_rule("pad")
def _translate_pad(op: Operation) -> Value:
    (x, fill_value), padding = op.operands, op.params["padding_config"]

    def format_element(index: Index) -> str:
        tests, source_index = ["true"], []
        for i, size, (before, _, interior) in zip(index, x.shape, padding, strict=True):
            offset, step = f"({i}-({before}))", interior + 1
            tests.append(f"{offset} >= 0 && {offset} < {size * step} && {offset}%{step} == 0")
            source_index.append(f"{offset}/{step}")
        return _format_conditional(
            [" && ".join(tests)], [x.get_element(source_index), fill_value.get_element([])]
        )

    return op.make_result(format_element, x, fill_value)


def _clamp_start(op: Operation, start: Value, index: Index, max_start: int) -> str:
    """Format an element of `start`, clamped to `[0, max_start]`."""
    formula = f"return a > {max_start} ? {max_start} : a < 0 ? 0 : a;"
    return (
        f"{op.builder.define_function('int32', [start.dtype], formula)}({start.get_element(index)})"
    )


def _make_dynamic_window(op: Operation, value: Value, starts: list[Value], shape: Shape) -> Value:
    max_starts = (size - window_size for size, window_size in zip(value.shape, shape, strict=True))
    clamped = [
        _clamp_start(op, start, [], max_start)
        for start, max_start in zip(starts, max_starts, strict=True)
    ]
    window = _make_window(value, clamped, shape)
    return replace(window, dependencies=collect_dependencies([value, *starts]))


@register_rule("dynamic_slice")
def _translate_dynamic_slice(op: Operation) -> Value:
    return _make_dynamic_window(op, op.operands[0], op.operands[1:], op.shape)


def _get_update_target(op: Operation) -> Value:
    return op.builder.make_writable(
        op.operands[0], op.get_live_arrays() | collect_dependencies(op.operands[1:])
    )


@register_rule("dynamic_update_slice")
def _translate_dynamic_update(op: Operation) -> Value:
    target, (update, *starts) = _get_update_target(op), op.operands[1:]
    op.builder.emit_assignment(_make_dynamic_window(op, target, starts, update.shape), update)
    return target


def _locate_element(op: Operation, index: Index, shape: Shape, axes: Sequence) -> tuple[str, Index]:
    """Return a gather's or scatter's bounds test and operand index for the element `index`."""
    # `index` is within the windows, which have `shape`. `axes` are the dimension numbers, which
    # both primitives list in the same order.
    window_axes, collapsed_axes, indexed_axes, batch_axes, start_batch_axes = axes
    array, starts = op.operands[:2]
    batch_index = _remove_axes(index, window_axes)
    window_source_axes = [
        axis for axis in range(len(array.shape)) if axis not in (*collapsed_axes, *batch_axes)
    ]
    array_index, sizes, tests = ["0"] * len(array.shape), [1] * len(array.shape), ["true"]
    for axis, window_axis in zip(window_source_axes, window_axes, strict=True):
        array_index[axis], sizes[axis] = index[window_axis], shape[window_axis]
    for axis, start_axis in zip(batch_axes, start_batch_axes, strict=True):
        array_index[axis] = batch_index[start_axis]
    for component, axis in enumerate(indexed_axes):
        max_start, start_index = array.shape[axis] - sizes[axis], [*batch_index, str(component)]
        array_index[axis] += "+" + _clamp_start(op, starts, start_index, max_start)
        tests.append(f"(unsigned){starts.get_element(start_index)} <= {max_start}u")
    return " && ".join(tests), array_index


@register_rule("gather")
def _translate_gather(op: Operation) -> Value:
    array, starts = op.operands
    if array.size < math.prod(op.shape):
        array = op.builder.materialise_value(array)
    if starts.size < math.prod(op.shape):
        starts = op.builder.materialise_value(starts)
    op = replace(op, operands=[array, starts])
    has_fill = op.params["mode"].name == "FILL_OR_DROP"
    fill_value = op.builder.define_constant(
        op.params["fill_value"] if has_fill else 0, op.dtype
    ).get_element([])

    def format_element(index: Index) -> str:
        in_bounds, array_index = _locate_element(
            op, index, op.shape, op.params["dimension_numbers"]
        )
        return (
            _format_conditional([in_bounds], [array.get_element(array_index), fill_value])
            if has_fill
            else array.get_element(array_index)
        )

    # An elementwise gather may be materialised. A gather of rows inherits `array.is_cheap`.
    return op.make_result(format_element, array, starts, is_cheap=starts.size < math.prod(op.shape))


@register_rule("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _translate_scatter(op: Operation) -> Value:
    combiner = op.primitive_name.partition("-")[2]
    is_inexact = op.dtype.kind == "f" and not op.builder.rounding
    if is_inexact if combiner else op.params["update_jaxpr"] is not None:
        raise UnsupportedOperationError(
            f"it uses {op.primitive_name} in a way that depends on the order"
        )
    target, updates = _get_update_target(op), op.operands[2]
    with op.builder.emit_loops(updates.shape) as i:
        in_bounds, array_index = _locate_element(
            op, i, updates.shape, op.params["dimension_numbers"]
        )
        old, new = target.get_element(array_index), updates.get_element(i)
        test = "" if op.params["mode"].name == "CLIP" else f"if ({in_bounds}) "
        op.builder.lines.append(
            f"{test}{old} = {op.define_binary_op(combiner)(old, new) if combiner else new};"
        )
    return target


def _define_reducer(op: Operation, name: str) -> Callable[..., str]:
    name = {"sum": "add", "prod": "mul"}.get(name, name)
    if op.dtype.kind == "f" and name in ("add", "mul") and not op.builder.rounding:
        raise UnsupportedOperationError(f"{op.primitive_name} of floats depends on the order")
    return op.define_binary_op(name)


def _emit_reduction_loop(
    op: Operation, axes: Sequence[int], format_step: Callable[[Index, Index, str], str]
) -> None:
    """Emit `format_step(index, index without axes, is first along axes)` for each input element."""
    (x,) = op.operands
    if not x.size:
        raise UnsupportedOperationError(f"it uses {op.primitive_name} on an empty array")
    with op.builder.emit_loops(x.shape) as i:
        first = " && ".join(["true", *(f"{i[axis]} == 0" for axis in axes)])
        op.builder.lines.append(format_step(i, _remove_axes(i, axes), first))


@register_rule(*(f"reduce_{name}" for name in ("sum", "prod", "min", "max", "and", "or", "xor")))
def _translate_reduce(op: Operation) -> Value:
    total, combine = (
        op.builder.declare_array(op.results[0]),
        _define_reducer(op, op.primitive_name.removeprefix("reduce_")),
    )

    def format_step(index: Index, result_index: Index, is_first: str) -> str:
        element, accumulator = op.operands[0].get_element(index), total.get_element(result_index)
        return f"auto x = {element}; {accumulator} = {is_first} ? x : {combine(accumulator, 'x')};"

    _emit_reduction_loop(op, op.params["axes"], format_step)
    return total


@register_rule("argmin", "argmax")
def _translate_arg_reduce(op: Operation) -> Value:
    (x,), (axis,) = op.operands, op.params["axes"]
    best_index = op.builder.declare_array(op.results[0])
    extreme = op.builder.declare_array(np.empty(op.shape, x.dtype))

    def format_step(index: Index, result_index: Index, is_first: str) -> str:
        # As in XLA, the first NaN is selected.
        best, comparison = (
            extreme.get_element(result_index),
            "<" if op.primitive_name == "argmin" else ">",
        )
        is_better = f"{is_first} || x {comparison} {best} || (x != x && {best} == {best})"
        update = f"{best} = x; {best_index.get_element(result_index)} = {index[axis]};"
        return f"auto x = {x.get_element(index)}; if ({is_better}) {{ {update} }}"

    _emit_reduction_loop(op, [axis], format_step)
    return best_index


@register_rule("cumsum", "cumprod", "cummin", "cummax")
def _translate_cumulative(op: Operation) -> Value:
    totals, combine = (
        op.builder.declare_array(op.results[0]),
        _define_reducer(op, op.primitive_name.removeprefix("cum")),
    )
    axis, is_reversed = op.params["axis"], op.params["reverse"]

    def format_step(index: Index, _: Index, is_first: str) -> str:
        i = f"{op.shape[axis] - 1}-{index[axis]}" if is_reversed else index[axis]
        current, previous = (
            _replace_axis(index, axis, i),
            _replace_axis(index, axis, i + ("+1" if is_reversed else "-1")),
        )
        element, total = (
            op.operands[0].get_element(current),
            combine(totals.get_element(previous), "x"),
        )
        return f"auto x = {element}; {totals.get_element(current)} = {is_first} ? x : {total};"

    _emit_reduction_loop(op, [axis], format_step)
    return totals
