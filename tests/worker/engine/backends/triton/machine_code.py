"""Reads a compiled kernel's machine code, for what neither Triton's interpreter nor its compiler reports."""

import re
import subprocess
from typing import NamedTuple

import triton

_LINE = re.compile(r"\s+/\*(?P<address>\w+)\*/\s+(?P<guard>@\S+ )?\s*(?P<name>\S+) ?(?P<operands>.*?) ?;")
_REGISTER = re.compile(r"(?<![A-Z])R(\d+)")
_ONLY_READING = ("ST", "BAR", "LDGSTS", "BRA", "WARPSYNC", "RET")


class Instruction(NamedTuple):
    address: str
    name: str
    operands: list[str]
    # The places in the program that can come next.
    successors: list[int]


def disassemble(cubin):
    command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", cubin]
    return parse(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def parse(listing):
    lines, labels, program = [], {}, []
    for line in listing.splitlines():
        if found := _LINE.match(line):
            lines.append(found)
        elif line.endswith(":"):
            labels[line.strip(" :")] = len(lines)
    for at, line in enumerate(lines):
        name, operands = line["name"], line["operands"].split(", ")
        jumps = [labels[operands[-1].strip("`()")]] if name.startswith("BRA") else []
        ends = name in ("BRA", "EXIT") and not line["guard"] and len(operands) == 1
        program.append(
            Instruction(line["address"], name, operands, jumps + [at + 1] * (not ends and at + 1 < len(lines)))
        )
    return program


def _registers(operand, count=1):
    return {int(first) + each for first in _REGISTER.findall(operand) for each in range(count)}


def _written(instruction):
    """The result is the first operand that is not a predicate."""
    name = instruction.name
    if name.startswith(_ONLY_READING):
        return set()
    result = instruction.operands[name.startswith(("SHFL", "LOP3")) and instruction.operands[0].startswith("P")]
    if name.startswith("HGMMA"):
        return _registers(result, int(name.split("x")[1]) // 2)
    if re.search(r"\.128|^LDSM.*\.4$", name):
        return _registers(result, 4)
    return _registers(result, 2 if re.search(r"\.64|\.WIDE|^CS2R$|^LDSM.*\.2$", name) else 1)


def races(program):
    """Hopper's matrix product runs on after it is issued, and owns its registers until a wait covers it.

    Follows every path from each product, and names each instruction that writes its left operand or touches its sum.
    """
    found = set()
    for start, product in enumerate(program):
        if not product.name.startswith("HGMMA"):
            continue
        left, total = _registers(product.operands[1], 4), _written(product)
        # With how many groups of products have been closed since. A wait may leave the last few groups running.
        pending, seen = [(start, 0)], set()
        while pending:
            at, groups = pending.pop()
            each = program[at]
            is_product = each.name.startswith("HGMMA")
            if each.name.startswith("WARPGROUP.DEPBAR") and groups > int(each.operands[-1], 16):
                continue
            touched = set() if is_product else _written(each) | _registers(" ".join(each.operands))
            if (at != start and left & _written(each)) or total & touched:
                found.add(f"{each.name} at {each.address} races with the product at {product.address}")
            groups = min(groups + (is_product and each.operands[-1] == "gsb0"), 8)
            pending += (following := {(successor, groups) for successor in each.successors} - seen)
            seen |= following
    return sorted(found)


def nf4_loop(program):
    """The instructions of the shortest loop that scales weights and multiplies by them."""
    loops = (program[to : at + 1] for at, each in enumerate(program) for to in each.successors if to <= at)
    names = ([each.name for each in loop] for loop in loops)
    return min(
        (loop for loop in names if re.search(r"H(MUL|FMA)2\S*BF16.*HG?MMA", " ".join(loop))), key=len, default=[]
    )
