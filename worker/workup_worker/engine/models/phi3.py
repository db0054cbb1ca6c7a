"""Phi-3: Mistral, with the linear layers that share an input stored as one."""

import itertools
from dataclasses import replace
from typing import Any

from . import mistral
from .spec import Attend, Gate, Linear, Spec


def describe(config: Any) -> Spec:
    spec = mistral.describe(config).changed(Attend, lambda step: {"linears": _fused(step.linears, "qkv_proj")})
    return spec.changed(Gate, lambda step: {"linears": _fused(step.linears, "gate_up_proj")})


def _fused(linears: tuple[Linear, ...], name: str) -> tuple[Linear, ...]:
    stored = f"{linears[0].name.rpartition('.')[0]}.{name}"
    firsts = itertools.accumulate((each.outputs for each in linears), initial=0)
    return tuple(replace(each, name=stored, first=first) for each, first in zip(linears, firsts, strict=False))
