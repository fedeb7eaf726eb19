"""Lists the launches in XLA's compiled HLO text, with the bytes that each reads and writes."""

import math
import re
from typing import NamedTuple

NOT_LAUNCHED = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id")
LOOKUPS = ("gather", "dynamic-slice")
# For each in-place update, the index of the operand that holds the new values.
UPDATES = {"scatter": 2, "dynamic-update-slice": 1}
COMPUTATION_PATTERN = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)+)", re.MULTILINE)
INSTRUCTION_PATTERN = re.compile(r"^  (?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*?)\).*", re.MULTILINE)


class Instruction(NamedTuple):
    """An HLO instruction: its opcode, result size in bytes, operand names and source text."""

    opcode: str
    result_bytes: int
    operands: list[str]
    text: str


class Launch(NamedTuple):
    """An instruction that the host launches, and the bytes that it reads and writes."""

    instruction: Instruction
    byte_count: int


Computation = dict[str, Instruction]


def _count_shape_bytes(shapes: str) -> int:
    total = 0
    for bits, dimensions in re.findall(r"\b(?:pred|[suf](\d+))\[([\d,]*)\]", shapes):
        total += int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
    return total


def _parse_computation(body: str) -> Computation:
    computation = {}
    for match in INSTRUCTION_PATTERN.finditer(body):
        name, shapes, opcode, operands = match.groups()
        operand_names = re.findall(r"%([\w.-]+)", operands)
        computation[name] = Instruction(opcode, _count_shape_bytes(shapes), operand_names, match[0])
    return computation


def _count_update_bytes(fusion: Computation, update: Instruction) -> int:
    return fusion[update.operands[UPDATES[update.opcode]]].result_bytes


def _count_read_bytes(fusion: Computation, name: str) -> int:
    """Count the bytes of the value `name` that `fusion` accesses."""
    total = 0
    for user_name, user in fusion.items():
        if name not in user.operands:
            continue
        if user.opcode == "bitcast":
            total += _count_read_bytes(fusion, user_name)
        elif user.opcode in LOOKUPS and user.operands[0] == name:
            total += user.result_bytes
        elif user.opcode in UPDATES and user.operands[0] == name:
            total += _count_update_bytes(fusion, user)
        else:
            total += fusion[name].result_bytes
    return min(fusion[name].result_bytes, total)


class Module:
    """A compiled HLO module, parsed from its text."""

    def __init__(self, text: str) -> None:
        self._computations = {
            entry.strip() or name: _parse_computation(body)
            for entry, name, body in COMPUTATION_PATTERN.findall(text)
        }

    def list_entry_launches(self) -> list[Launch]:
        """Return the launches of the ENTRY computation, for a module without a main loop."""
        return self._list_launches(self._computations["ENTRY"])

    def list_loop_launches(self) -> tuple[list[Launch], list[Launch]]:
        """Return the launches of one main loop iteration, and of one refill loop iteration."""
        (loop,) = (x for x in self._computations["ENTRY"].values() if x.opcode == "while")
        launches = self._list_callee_launches(loop, "condition") + self._list_callee_launches(
            loop, "body"
        )
        refill = next((x for x in launches if x.instruction.opcode == "while"), None)
        if refill is None:
            return launches, []
        launches.remove(refill)
        condition = self._list_callee_launches(refill.instruction, "condition")
        return launches + condition, condition + self._list_callee_launches(
            refill.instruction, "body"
        )

    def _get_called_computation(self, caller: Instruction, attribute: str) -> Computation:
        return self._computations[re.search(rf"{attribute}=%([\w.-]+)", caller.text)[1]]

    def _list_callee_launches(self, caller: Instruction, attribute: str) -> list[Launch]:
        return self._list_launches(self._get_called_computation(caller, attribute))

    def _list_launches(self, computation: Computation) -> list[Launch]:
        return [
            Launch(instruction, self._count_bytes(instruction, computation))
            for instruction in computation.values()
            if instruction.opcode not in NOT_LAUNCHED
        ]

    def _count_bytes(self, launch: Instruction, parent: Computation) -> int:
        """Count the bytes that `launch` reads and writes; `LOOKUPS` and `UPDATES` by slice."""
        if launch.opcode != "fusion":
            operands = (parent[name] for name in set(launch.operands))
            return launch.result_bytes + sum(operand.result_bytes for operand in operands)
        fusion = self._get_called_computation(launch, "calls")
        read_bytes, unchanged_bytes = 0, 0
        for name, instruction in fusion.items():
            if instruction.opcode == "parameter":
                read_bytes += _count_read_bytes(fusion, name)
            elif instruction.opcode in UPDATES:
                update_bytes = _count_update_bytes(fusion, instruction)
                unchanged_bytes += max(0, instruction.result_bytes - update_bytes)
        return read_bytes + max(0, launch.result_bytes - unchanged_bytes)
