"""Phi-3: Mistral, with the linear layers that share an input stored as one."""

import itertools
from dataclasses import replace
from typing import Any

from . import mistral
from .spec import Attention, GatedActivation, Linear, ModelSpec


def describe(config: Any) -> ModelSpec:
    spec = mistral.describe(config).with_changes(
        Attention, lambda operation: {"linears": _fused(operation.linears, "qkv_proj")}
    )
    return spec.with_changes(GatedActivation, lambda operation: {"linears": _fused(operation.linears, "gate_up_proj")})


def _fused(linears: tuple[Linear, ...], name: str) -> tuple[Linear, ...]:
    stored = f"{linears[0].name.rpartition('.')[0]}.{name}"
    firsts = itertools.accumulate((each.outputs for each in linears), initial=0)
    return tuple(replace(each, name=stored, first=first) for each, first in zip(linears, firsts, strict=False))
