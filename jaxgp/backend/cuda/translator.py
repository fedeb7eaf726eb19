"""Translates the jaxpr of a function of one program to a CUDA kernel with a thread for each.

An array remains an expression unless it has at most 8 elements, is used twice or is carried by a
loop. An update is made in place if no later equation reads the old array.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgp.backend import jax_internals
from jaxgp.backend.cuda.code_builder import (
    CHUNK_BYTES,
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
from jaxgp.backend.cuda.primitive_rules import (
    RULES,
    Operation,
    register_rule,
    translate_elementwise,
)

LAUNCH_PRIMITIVE = "threads"
EXCHANGE_PRIMITIVE = "exchange"
WARP_SIZE = 32
_MIN_BLOCK_SIZE = 128
# PTX 8.0 allows a kernel 4,096 bytes of parameters, and each parameter is a pointer.
_MAX_PARAMETER_COUNT = 4096 // 8
# A serial kernel rereads its state, so arrays below this size stay in coalesced local memory.
_MAX_LOCAL_STATE_BYTES = 1024
# CUDA reserves this much local memory for every resident thread: 13 GB in total on an H100.
MAX_LOCAL_BYTES = 48 << 10
# While loops have long bodies, so unrolling them would only increase the code size.
_NO_UNROLL_PRAGMA = "#pragma unroll 1\n"


def _filter_variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not jax_internals.is_literal(atom)]


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """The live equations of a jaxpr. The tracers that it closes over are its first inputs."""

    constants: dict[Any, Any]
    inputs: list[Any]
    equations: list[Any]
    outputs: list[Any]

    @classmethod
    def from_jaxpr(cls, closed: Any) -> "Body":
        jaxpr = closed.jaxpr
        equations = []
        if jaxpr.effects:
            raise UnsupportedOperationError("it has side effects")
        live_variables = set(_filter_variables(jaxpr.outvars))
        for equation in reversed(jaxpr.eqns):
            if not live_variables.isdisjoint(equation.outvars):
                equations.append(equation)
                live_variables.update(_filter_variables(equation.invars))
        pairs = zip(jaxpr.constvars, closed.consts, strict=True)
        constants = {name: value for name, value in pairs if not jax_internals.is_traced(value)}
        inputs = [name for name in (*jaxpr.constvars, *jaxpr.invars) if name not in constants]
        return cls(constants, inputs, equations[::-1], list(jaxpr.outvars))

    def emit_equations(
        self, builder: CodeBuilder, inputs: Sequence[Value], live_arrays: frozenset[str]
    ) -> list[Value]:
        """Emit the equations and return the outputs, without modifying any of `live_arrays`."""
        use_counts = Counter(
            _filter_variables([*self.outputs, *(x for e in self.equations for x in e.invars)])
        )
        live: dict[Any, Value] = {}

        def bind_values(names: Sequence[Any], values: Sequence[Value]) -> None:
            for name, value in zip(names, values, strict=True):
                if use_counts[name]:
                    is_free = value.local_name or (value.is_cheap and not value.dependencies)
                    is_lazy = value.size > MAX_REGISTER_ELEMENTS and (
                        value.is_cheap or use_counts[name] == 1
                    )
                    live[name] = value if is_free or is_lazy else builder.copy_to_local(value)

        def read_atom(atom: Any) -> Value:
            if jax_internals.is_literal(atom):
                return builder.define_constant(atom.val, atom.aval.dtype)
            value = live[atom]
            use_counts[atom] -= 1
            if not use_counts[atom]:
                del live[atom]
            return value

        for name, array in self.constants.items():
            if use_counts[name]:
                live[name] = builder.define_constant(array, name.aval.dtype)
        bind_values(self.inputs, inputs)
        for equation in self.equations:
            name, results = equation.primitive.name, [x.aval for x in equation.outvars]
            for result in results:
                get_c_type(result.dtype)
            operation = Operation(
                builder,
                name,
                [read_atom(atom) for atom in equation.invars],
                equation.params,
                results,
                lambda: live_arrays | collect_dependencies(list(live.values())),
            )
            outputs = RULES.get(name, translate_elementwise)(operation)
            bind_values(equation.outvars, outputs if isinstance(outputs, list) else [outputs])
        return [read_atom(atom) for atom in self.outputs]


@register_rule("jit", "custom_jvp_call")
def _translate_call(op: Operation) -> list[Value]:
    called = op.params.get("jaxpr") or op.params["call_jaxpr"]
    return Body.from_jaxpr(called).emit_equations(op.builder, op.operands, op.get_live_arrays())


def _prepare_loop_state(op: Operation, first: int, end: int) -> tuple[list, list, frozenset[str]]:
    """Return writable `op.operands[first:end]`, the remaining operands, and the live arrays."""
    carried, others = op.operands[first:end], op.operands[:first] + op.operands[end:]
    others[:first] = map(op.builder.materialise_value, others[:first])
    live_arrays = op.get_live_arrays() | collect_dependencies(others)
    for index, value in enumerate(carried):
        rest = carried[:index] + carried[index + 1 :]
        carried[index] = op.builder.make_writable(value, live_arrays | collect_dependencies(rest))
    return carried, others, live_arrays


def _update_carry(builder: CodeBuilder, carried: list[Value], results: list[Value]) -> None:
    # Results may read any of the carried arrays, so all are computed before one is stored.
    pairs = zip(carried, results, strict=True)
    changed = [
        (old, builder.copy_to_local(new)) for old, new in pairs if new.local_name != old.local_name
    ]
    for old, new in changed:
        builder.emit_assignment(old, new)


@register_rule("while")
def _translate_while(op: Operation) -> list[Value]:
    builder, condition_constant_count = op.builder, op.params["cond_nconsts"]
    carried, constants, live_arrays = _prepare_loop_state(
        op, condition_constant_count + op.params["body_nconsts"], len(op.operands)
    )
    condition_body, loop_body = (
        Body.from_jaxpr(op.params[name]) for name in ("cond_jaxpr", "body_jaxpr")
    )
    with builder.emit_block(_NO_UNROLL_PRAGMA + "for (;;)"):
        (condition,) = condition_body.emit_equations(
            builder,
            constants[:condition_constant_count] + carried,
            live_arrays | collect_dependencies(carried),
        )
        if condition.shape:
            raise UnsupportedOperationError("it maps a loop whose length varies over an axis")
        builder.lines.append(f"if (!{condition.get_element([])}) break;")
        _update_carry(
            builder,
            carried,
            loop_body.emit_equations(
                builder, constants[condition_constant_count:] + carried, live_arrays
            ),
        )
    return carried


@register_rule("scan")
def _translate_scan(op: Operation) -> list[Value]:
    builder, length = op.builder, op.params["length"]
    constant_count, carry_count = jax_internals.count_scan_operands(op.params)
    carried, others, live_arrays = _prepare_loop_state(
        op, constant_count, constant_count + carry_count
    )
    collected = [builder.declare_array(result) for result in op.results[carry_count:]]
    pragma = f"#pragma unroll {op.params['unroll']}\n" if length > MAX_REGISTER_ELEMENTS else ""
    with builder.emit_loops((length,), pragma) as (iteration,):
        index = [f"{length - 1}-{iteration}" if op.params["reverse"] else iteration]
        inputs = (
            others[:constant_count]
            + carried
            + [builder.get_subarray(x, index) for x in others[constant_count:]]
        )
        results = Body.from_jaxpr(op.params["jaxpr"]).emit_equations(builder, inputs, live_arrays)
        for output, result in zip(collected, results[carry_count:], strict=True):
            builder.emit_assignment(builder.get_subarray(output, index), result)
        _update_carry(builder, carried, results[:carry_count])
    return carried + collected


@register_rule("cond")
def _translate_cond(op: Operation) -> list[Value]:
    builder = op.builder
    selector, *operands = op.operands
    branches = op.params["branches"]
    results = [builder.declare_array(result) for result in op.results]
    live_arrays = op.get_live_arrays()
    for index, branch in enumerate(branches):
        header = "else " if index > 0 else ""
        if index < len(branches) - 1:
            header += f"if ({selector.get_element([])} == {index})"
        with builder.emit_block(header):
            outputs = Body.from_jaxpr(branch).emit_equations(builder, operands, live_arrays)
            for target, result in zip(results, outputs, strict=True):
                builder.emit_assignment(target, result)
    return results


@register_rule(EXCHANGE_PRIMITIVE)
def _translate_exchange(op: Operation) -> Value:
    """Read the operand of the thread whose index is this thread's index XOR `mask`."""
    builder, mask = op.builder, op.params["mask"]
    result, buffer = builder.declare_array(op.results[0]), builder.generate_name()
    with builder.emit_loops(op.shape) as index:
        value, target = op.operands[0].get_element(index), result.get_element(index)
        if mask < WARP_SIZE:
            builder.lines.append(f"{target} = __shfl_xor_sync(~0u, {value}, {mask});")
        else:
            builder.lines += [
                f"__shared__ {get_c_type(op.dtype)} {buffer}[{builder.block_size}];",
                f"{buffer}[threadIdx.x] = {value}; __syncthreads();",
                f"{target} = {buffer}[threadIdx.x ^ {mask}]; __syncthreads();",
            ]
    return result


class Nesting(Enum):
    """The kernels inside which a kernel may be inlined as a loop of one thread."""

    ANY = "any kernel"
    SERIAL = "only a serial kernel"
    NONE = "no kernel"


class KernelOptions(NamedTuple):
    """Options for translating a function to a kernel.

    Attributes:
        nesting: The kernels that may contain this one as a loop.
        rounding: Whether float results may differ from XLA's in the last bits.
        is_serial: Whether each thread executes the step loop of one run.
        group_size: The number of consecutive threads that exchange values: a power of two.
    """

    nesting: Nesting = Nesting.ANY
    rounding: bool = False
    is_serial: bool = False
    group_size: int = 1


@dataclass(frozen=True)
class LaunchSpec:
    """A launch of `body` for each index of `grid_shape`. `axes` flags each operand's grid axes."""

    name: str
    body: Body
    options: KernelOptions
    grid_shape: Shape
    axes: tuple[tuple[bool, ...], ...]

    def get_result_types(self) -> list[Any]:
        return [
            jax.ShapeDtypeStruct(self.grid_shape + x.shape, x.dtype, weak_type=x.weak_type)
            for x in (atom.aval for atom in self.body.outputs)
        ]

    def add_axis(self, count: int, is_batched: Sequence[bool]) -> "LaunchSpec":
        axes = tuple(
            (has_axis, *rest) for has_axis, rest in zip(is_batched, self.axes, strict=True)
        )
        return replace(self, grid_shape=(count, *self.grid_shape), axes=axes)

    def get_operand_indices(self, index: Index) -> list[Index]:
        return [
            [i for i, has_axis in zip(index, axes, strict=True) if has_axis] for axes in self.axes
        ]


@register_rule(LAUNCH_PRIMITIVE)
def _translate_nested_launch(op: Operation) -> list[Value]:
    builder, spec = op.builder, op.params["threads"]
    nesting = spec.options.nesting
    if nesting is Nesting.NONE or (nesting is Nesting.SERIAL and not builder.is_serial):
        raise UnsupportedOperationError(f"{spec.name} cannot be nested in this kernel")
    operands = [builder.materialise_value(x) for x in op.operands]
    results, live_arrays = (
        [builder.declare_array(x) for x in op.results],
        op.get_live_arrays() | collect_dependencies(operands),
    )
    with builder.emit_loops(spec.grid_shape) as index:
        inputs = list(map(builder.get_subarray, operands, spec.get_operand_indices(index)))
        targets = [builder.get_subarray(result, index) for result in results]
        outer_rounding = builder.rounding
        builder.rounding = outer_rounding or spec.options.rounding
        builder.store_results(
            targets, lambda: spec.body.emit_equations(builder, inputs, live_arrays)
        )
        builder.rounding = outer_rounding
    return results


class Kernel(NamedTuple):
    """A CUDA kernel. It takes pointers to the thread count, operands, `tables` and results."""

    name: str
    source: str
    tables: list[np.ndarray]
    block_size: int
    rounding: bool


def translate_kernel(spec: LaunchSpec) -> Kernel:
    """Translate `spec` to a kernel, whose source is independent of `spec.grid_shape[0]`."""
    body, grid_shape, options = spec.body, spec.grid_shape, spec.options
    # A barrier involves a whole block, so a group of several warps is a block.
    block_size = options.group_size if options.group_size > WARP_SIZE else _MIN_BLOCK_SIZE
    builder = CodeBuilder(options.rounding, block_size, options.is_serial)
    index = [
        f"(int)(lane/{math.prod(grid_shape[k + 1 :])}u%{n}u)" for k, n in enumerate(grid_shape)
    ]
    index[:1] = [f"(int)(lane/{math.prod(grid_shape[1:])}u)"] if grid_shape else []
    parameters_by_role: dict[str, list[str]] = {"operand": [], "table": [], "result": []}

    def declare_parameter(role: str, array_type: Any, has_axes: Sequence[bool] = ()) -> Value:
        name, element_type = f"{role}{len(parameters_by_role[role])}", get_c_type(array_type.dtype)
        pointer = f"{element_type}*" if role == "result" else f"const {element_type}*"
        parameters_by_role[role].append(f"{pointer} __restrict__ {name}")
        batch_axes = [
            (i, n) for i, n, present in zip(index, grid_shape, has_axes, strict=False) if present
        ]
        offset = format_offset([i for i, _ in batch_axes], tuple(n for _, n in batch_axes))
        aligned = f"({pointer})__builtin_assume_aligned({name}, {CHUNK_BYTES})"
        builder.lines.append(
            f"auto my_{name} = {aligned} + ({offset})*{math.prod(array_type.shape)}ll;"
        )
        return wrap_pointer(f"my_{name}", array_type)

    pairs = zip(body.inputs, spec.axes, strict=True)
    inputs = [declare_parameter("operand", variable.aval, has_axes) for variable, has_axes in pairs]
    inputs = [builder.copy_to_local(x) if x.size <= MAX_REGISTER_ELEMENTS else x for x in inputs]
    targets = [
        declare_parameter("result", atom.aval, [True] * len(grid_shape)) for atom in body.outputs
    ]
    min_bytes = _MAX_LOCAL_STATE_BYTES + 1 if options.is_serial else 1
    builder.store_results(
        targets, lambda: body.emit_equations(builder, inputs, frozenset()), min_bytes
    )
    if (local_bytes := sum(size for _, size in builder.locals.values())) > MAX_LOCAL_BYTES:
        raise UnsupportedOperationError(f"a thread would need {local_bytes:,} bytes")
    parameters_by_role["table"] = [
        f"const {get_c_type(x.dtype)}* __restrict__ table{n}" for n, x in enumerate(builder.tables)
    ]
    declarations = [
        "const unsigned* count",
        *(x for part in parameters_by_role.values() for x in part),
    ]
    if len(declarations) > _MAX_PARAMETER_COUNT:
        raise UnsupportedOperationError(
            f"it needs {len(declarations)} parameters, and the limit is {_MAX_PARAMETER_COUNT}"
        )
    parameters = ", ".join(declarations)
    text = "\n".join(
        [
            *builder.format_definitions(),
            f'extern "C" __global__ void __launch_bounds__({block_size}) @({parameters}) {{',
            f"unsigned lane = blockIdx.x*{block_size}u + threadIdx.x;",
            "if (lane >= *count) return;",
            *builder.lines,
            "}\n",
        ]
    )
    name = f"{spec.name}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return Kernel(name, text.replace("@", name), builder.tables, block_size, options.rounding)
