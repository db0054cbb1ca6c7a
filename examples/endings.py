"""Teaches a small model to end its lists. Left alone it repeats an item, and then repeats it until the schema's limit.

The tokens that end an item weigh more, beginning an item as an earlier one began is punished, and some lists get
repeats that are not learnt from, so that the model learns to stop after one of its own.
"""

import json
import random
from dataclasses import dataclass, field
from typing import Any

import torch

_END_WEIGHT, _REPEAT_WEIGHT, _SLIP_CHANCE = 8.0, 8.0, 0.35


@dataclass
class _Text:
    """JSON as `json.dumps` writes it, with places in it by character."""

    chance: random.Random
    text: str = ""
    ends: list[int] = field(default_factory=list)
    slips: list[range] = field(default_factory=list)
    # For each list, where the first string of each of its items begins.
    starts: list[list[int]] = field(default_factory=list)

    def write(self, value: Any) -> None:
        if isinstance(value, dict):
            for place, (key, member) in enumerate(value.items()):
                self.text += f"{', ' if place else '{'}{json.dumps(key)}: "
                self.write(member)
            self.text += "}"
        elif isinstance(value, list) and value:
            self._write_list(value)
        else:
            self.text += json.dumps(value, ensure_ascii=False)

    def _write_list(self, items: list[Any]) -> None:
        self.starts.append(starts := [])
        for place, item in enumerate(items):
            self.ends += [len(self.text)] if place else []
            self.text += ", " if place else "["
            key = f'{{"{next(iter(item))}": ' if isinstance(item, dict) else ""
            starts.append(len(self.text) + len(key) + 1)
            self.write(item)
        if self.chance.random() < _SLIP_CHANCE:
            repeats = self.chance.choices([*items, items[-1]], k=self.chance.randint(1, 2))
            slip = "".join(f", {json.dumps(each, ensure_ascii=False)}" for each in repeats)
            self.slips.append(range(len(self.text), len(self.text) + len(slip)))
            self.text += slip
        self.ends.append(len(self.text))
        self.text += "]"


class Lesson:
    def __init__(self, target: str, tokenizer: Any, chance: random.Random) -> None:
        (written := _Text(chance)).write(json.loads(target))
        encoded = tokenizer(written.text, add_special_tokens=False)
        self.tokens: list[int] = [*encoded.input_ids, tokenizer.eos_token_id]
        self._weights = torch.ones(len(self.tokens))
        self._weights[[encoded.char_to_token(at) for slip in written.slips for at in slip]] = 0
        # After a record, it is the token with the closing brace that decides whether a comma comes.
        self._weights[[encoded.char_to_token(at - 1) for at in written.ends]] = _END_WEIGHT
        self._barred: list[tuple[int, int]] = []
        for starts in written.starts:
            places = [encoded.char_to_token(at) for at in starts]
            for number, place in enumerate(places):
                earlier = {self.tokens[each] for each in places[:number]} - {self.tokens[place]}
                self._barred += [(place, token) for token in sorted(earlier)]

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        scores = logits.log_softmax(-1)
        total = -(scores[range(len(self.tokens)), self.tokens] * self._weights).sum()
        if self._barred:
            places, tokens = zip(*self._barred, strict=True)
            total -= _REPEAT_WEIGHT * torch.log1p(-scores[places, tokens].exp().clamp(max=0.999)).sum()
        return total / len(self.tokens)
