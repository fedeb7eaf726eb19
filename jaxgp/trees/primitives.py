"""A tree language of user-defined JAX functions, with optional random constants."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgp import rng
from jaxgp.base.errors import InputError, require
from jaxgp.trees.language import CONSTANT, MAX_ARITY, Language

# A name must be one S-expression token, and must not start like a constant.
_NAME = re.compile(r"(?![-+.]*\d|\[|[-+]?(inf|nan|true|false)$)[^\s();]+", re.IGNORECASE)


@dataclass(frozen=True, init=False)
class Primitives(Language):
    """A language of user-defined primitives.

    Every node's value is an array of the same shape and dtype. Arguments are evaluated eagerly,
    from left to right, before their function.

    Attributes:
        inputs: The number of input leaves.
        constant: The function that draws a random constant, or None.
        operations: The functions and actions, in the order of their symbols.
        actions: The names of the actions.
    """

    inputs: int
    constant: Callable[[rng.Key], Any] | None
    operations: tuple[Callable, ...]
    actions: frozenset[str]

    def __init__(
        self,
        functions: Mapping[str, Callable] | None = None,
        *,
        actions: Mapping[str, Callable] | None = None,
        inputs: Sequence[str] = (),
        constant: Callable[[rng.Key], Any] | None = None,
    ) -> None:
        """Create a language.

        Args:
            functions: By name, functions from argument values to a value. A function without
                arguments is a leaf.
            actions: By name, functions `action(state, *arguments)` that return `(state, value)`.
            inputs: The names of the leaves whose values differ between rows.
            constant: A function that draws a random constant from a key. It counts as one leaf when
                leaves are drawn.

        Raises:
            InputError: If a name is invalid or repeated, a primitive is not a function of up to
                three values, or the language has no leaf or no function.
        """
        functions, actions = functions or {}, actions or {}
        for parameter, mapping in (("functions", functions), ("actions", actions)):
            require(
                isinstance(mapping, Mapping),
                f'{parameter} must map names to functions: {{"name": function}}',
            )
        require(not isinstance(inputs, str), f'inputs must be a list of names: ["{inputs}"]')
        require(
            constant is None or callable(constant),
            "constant must be a function that draws one value from a key",
        )
        _check_names([*inputs, *functions, *actions])
        operations = {**functions, **actions}
        arities = {
            name: _infer_arity(name, operations[name], name in actions) for name in operations
        }
        leaves = [*inputs, CONSTANT] if constant else list(inputs)
        leaves += [name for name in operations if not arities[name]]
        language = Language.of(leaves, [pair for pair in arities.items() if pair[1]])
        self.__dict__.update(
            names=language.names,
            arities=language.arities,
            inputs=len(inputs),
            constant=constant,
            operations=tuple(operations[name] for name in language.names if name in operations),
            actions=frozenset(actions),
        )

    @property
    def constant_symbol(self) -> int:
        """The symbol of the constant leaf, which follows the inputs."""
        return 1 + self.inputs

    @property
    def operation_symbols(self) -> range:
        """The symbols of the functions and actions, including those without arguments."""
        return range(len(self.names) - len(self.operations), len(self.names))

    @cached_property
    def constant_type(self) -> jax.ShapeDtypeStruct | None:
        """The shape and dtype of a constant, or None if the language has no constants."""
        return jax.eval_shape(self.draw_constant, rng.key(0)) if self.constant else None

    def draw_constant(self, key: rng.Key) -> Array:
        """Draw one random constant. The language must have a `constant`.

        Args:
            key: The random key.

        Returns:
            The value, with a dtype of at most 32 bits.
        """
        assert self.constant
        value = jnp.asarray(self.constant(key))
        return value.astype(narrow_dtype(value.dtype))

    def apply(self, symbol: int, state: Any, arguments: Sequence[Array]) -> tuple[Any, Array]:
        """Apply a function or an action.

        Args:
            symbol: The symbol of the primitive.
            state: The current state, which only an action reads.
            arguments: The values of the arguments.

        Returns:
            The new state and the primitive's value.

        Raises:
            InputError: If JAX cannot trace the primitive, or an action does not return a pair.
        """
        name, operation = self.names[symbol], self.operations[symbol - len(self.names)]
        try:
            if name not in self.actions:
                return state, jnp.asarray(operation(*arguments))
            result = operation(state, *arguments)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"the primitive {name} needs its values in Python ({type(error).__name__}): use "
                "jax.numpy instead of math and numpy, and jnp.where instead of if"
            ) from error
        require(
            type(result) is tuple and len(result) == 2,
            f"the action {name} must return (state, value)",
        )
        return result[0], jnp.asarray(result[1])


def narrow_dtype(dtype: Any) -> np.dtype:
    """Limit `dtype` to 32 bits, regardless of JAX's x64 setting."""
    dtype = np.dtype(dtype)
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize > 4 and dtype.kind in "fiu" else dtype


def _check_names(names: list) -> None:
    for index, name in enumerate(names):
        require(
            isinstance(name, str) and _NAME.fullmatch(name),
            f"a primitive cannot be named {name!r}: use one token that is not a constant",
        )
        require(
            name.lower() not in map(str.lower, names[:index]),
            f"two primitives are named {name!r}; names are case-insensitive",
        )


def _infer_arity(name: str, operation: Callable, is_action: bool) -> int:
    """Count the positional parameters without defaults, excluding an action's state."""
    require(callable(operation), f"the primitive {name} must be a function, as `lambda: 1.0` is")
    if isinstance(operation, jnp.ufunc | np.ufunc):
        count = operation.nin
    else:
        try:
            parameters = list(inspect.signature(operation).parameters.values())
        except ValueError:
            parameters = None
        if parameters is None or any(x.kind is x.VAR_POSITIONAL for x in parameters):
            raise InputError(f"name each argument of {name}, as in `lambda a, b: ...`")
        count = sum(x.default is x.empty and x.kind < x.VAR_POSITIONAL for x in parameters)
    require(count >= is_action, f"the action {name} must take the state as its first argument")
    require(
        count - is_action <= MAX_ARITY,
        f"the primitive {name} takes {count - is_action} arguments; the maximum is {MAX_ARITY}",
    )
    return count - is_action
