"""The interface of a representation: how one genome is drawn, varied and printed.

A genome is any pytree of arrays with fixed shapes and dtypes. The engine adds the batch axes.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgp.base.errors import InputError
from jaxgp.core import genomes
from jaxgp.core.genomes import Genome
from jaxgp.core.score import Count
from jaxgp.rng import Key

ACCEPTED, TOO_DEEP, TOO_LARGE, INVALID = range(4)
# Separates the expressions of a truth table's outputs.
OUTPUT_SEPARATOR = " | "


class Child(NamedTuple):
    """The result of a variation operator.

    Attributes:
        genome: The child, or a copy of the parent unless `verdict` is `ACCEPTED`.
        verdict: `ACCEPTED`, `TOO_DEEP`, `TOO_LARGE` or `INVALID`.
    """

    genome: Genome
    verdict: Count

    def apply_mask(self, mask: ArrayLike, parent: Genome) -> "Child":
        """Replace the child by an accepted copy of its parent where `mask` is false.

        Args:
            mask: Whether to keep the child.
            parent: The parent, with the shapes of `genome`.

        Returns:
            The masked child.
        """
        return Child(genomes.select_genomes(mask, self.genome, parent), self.verdict * mask)


class Space(ABC):
    """A representation, which draws and varies genomes. Only `draw` is required.

    An operator returns either plain genomes, which `admit` validates, or a `Child`, which is not
    validated again.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Reset an inherited optimised method if the subclass overrides its basic version."""
        super().__init_subclass__(**keywords)
        for basic_name, optimised_name in (("to_text", "to_texts"), ("crossover", "crossover_if")):
            if basic_name in vars(cls) and optimised_name not in vars(cls):
                setattr(cls, optimised_name, vars(Space)[optimised_name])

    @abstractmethod
    def draw(self, key: Key) -> Genome:
        """Draw a random genome.

        Args:
            key: The random key.

        Returns:
            A genome with the space's fixed shapes and dtypes.
        """

    def size(self, genome: Genome) -> Count:
        """Return the size of a genome.

        Args:
            genome: One genome.

        Returns:
            An int32 scalar. The default is the total number of array elements.
        """
        return jnp.int32(sum(x.size for x in jax.tree.leaves(genome)))

    def depth_of(self, genome: Genome) -> Count | None:
        """Return the depth of a genome.

        Args:
            genome: One genome.

        Returns:
            The number of functions on the longest path, or None if depth is undefined.
        """
        return None

    def is_valid(self, genome: Genome) -> Array:
        """Test whether a genome belongs to the space.

        Args:
            genome: One genome.

        Returns:
            A Boolean scalar. The default accepts every genome.
        """
        return jnp.bool_(True)

    def to_text(self, genome: Genome) -> str | list[str]:
        """Format a genome on the host.

        Args:
            genome: One genome of NumPy arrays.

        Returns:
            One line, or a list with one line for each output of a truth table.
        """
        return genomes.format_arrays(genome)

    def to_texts(self, batch: Genome) -> list[bytes]:
        """Format a batch of genomes on the host. A subclass may override this for speed.

        Args:
            batch: Genomes of NumPy arrays, stacked along the first axis.

        Returns:
            The result of `to_text` for each genome, encoded as UTF-8.
        """
        keys = genomes.pack_genomes(batch)
        texts_by_key = {}
        for key, index in dict(zip(keys, range(len(keys)), strict=True)).items():
            text = self.to_text(genomes.take_genomes(batch, index))
            texts_by_key[key] = (
                text if isinstance(text, str) else OUTPUT_SEPARATOR.join(text)
            ).encode()
        return [texts_by_key[key] for key in keys]

    def crossover(self, key: Key, parents: Genome) -> Child | Genome:
        """Recombine two parents.

        Args:
            key: The random key.
            parents: Two genomes, stacked along the first axis.

        Returns:
            Two children, stacked like `parents`.

        Raises:
            InputError: If the space does not implement this operator.
        """
        raise self._make_missing_method_error(
            "crossover(self, key, parents)", ", or set crossover_rate to 0"
        )

    def crossover_size_fair(self, key: Key, parents: Genome) -> Child | Genome:
        """Recombine two parents without changing their expected sizes.

        Args:
            key: The random key.
            parents: Two genomes, stacked along the first axis.

        Returns:
            Two children, stacked like `parents`.

        Raises:
            InputError: If the space does not implement this operator.
        """
        raise self._make_missing_method_error(
            "crossover_size_fair(self, key, parents)", ", or use a space of trees"
        )

    def mutate(self, key: Key, genome: Genome) -> Child | Genome:
        """Apply the space's default mutation.

        Args:
            key: The random key.
            genome: The parent.

        Returns:
            The child.

        Raises:
            InputError: If the space does not implement this operator.
        """
        raise self._make_missing_method_error("mutate(self, key, genome)")

    def mutate_point(self, key: Key, genome: Genome) -> Child | Genome:
        """Mutate a single element of a genome.

        Args:
            key: The random key.
            genome: The parent.

        Returns:
            The child.

        Raises:
            InputError: If the space does not implement this operator.
        """
        raise self._make_missing_method_error(
            "mutate_point(self, key, genome)", ", or choose another mutation"
        )

    def hybrid(self, key: Key, genome: Genome, donor: Genome) -> Child | Genome:
        """Create the next candidate of hill climbing. The default calls `mutate`.

        Args:
            key: The random key.
            genome: The current genome.
            donor: A random genome, from which the candidate may copy parts.

        Returns:
            The candidate.
        """
        return self.mutate(key, genome)

    def admit(self, child: Genome, parent: Genome) -> Child:
        """Validate a child against the space's limits.

        Args:
            child: The genome that an operator returned.
            parent: The genome that replaces `child` if it is rejected.

        Returns:
            `child` or `parent`, with the verdict.
        """
        is_valid = jnp.asarray(self.is_valid(child))
        verdict = jnp.where(is_valid, ACCEPTED, INVALID).astype(jnp.int32)
        return Child(genomes.select_genomes(is_valid, child, parent), verdict)

    def judged(self, made: Any, parents: Genome, operator: str, pair: bool = False) -> Child:
        """Convert the result of any operator to a `Child`, calling `admit` on plain genomes.

        Args:
            made: The operator's result: a `Child`, or plain genomes.
            parents: The parent, or two stacked parents if `pair` is true.
            operator: The operator's name, for error messages.
            pair: Whether the operator returns two children.

        Returns:
            The children in the dtypes of `parents`, with a verdict for each.

        Raises:
            InputError: If checks are enabled and `made` does not have the shapes of `parents`.
        """
        if isinstance(made, Child):
            verdict = jnp.broadcast_to(jnp.int32(made.verdict), (2,) if pair else ())
            return Child(genomes.cast_like_parents(parents, made.genome, operator, pair), verdict)
        made = genomes.cast_like_parents(parents, made, operator, pair)
        return (jax.vmap(self.admit) if pair else self.admit)(made, parents)

    def crossover_if(self, key: Key, parents: Genome, should_cross: ArrayLike) -> Child:
        """Apply `crossover` if `should_cross` is true. A subclass may override this for speed.

        Args:
            key: The random key.
            parents: Two genomes, stacked along the first axis.
            should_cross: Whether to recombine the parents.

        Returns:
            The validated children, or accepted copies of `parents` if `should_cross` is false.
        """
        offspring = self.crossover(key, parents)
        children = self.judged(offspring, parents, f"{type(self).__name__}.crossover", pair=True)
        return children.apply_mask(should_cross, parents)

    def _make_missing_method_error(self, signature: str, alternative: str = "") -> InputError:
        return InputError(
            f"this method requires {type(self).__name__}.{signature}: add it{alternative}"
        )
