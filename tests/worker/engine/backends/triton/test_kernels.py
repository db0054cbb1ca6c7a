"""Each kernel against float64, with guard values round its buffers. Without a GPU they run in Triton's interpreter."""

import dataclasses
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from torch.nn import functional

from tests.worker.engine.backends.triton.guards import DEVICE
from workup_worker.engine.backends.interface import PAGE_TOKENS, Batch, BatchTables, PlacedChunk
from workup_worker.engine.backends.triton import attention, matmul, nf4, rowwise, tiles
from workup_worker.engine.backends.triton.adapters import AdapterTable, MatmulInputs, Schedule, pack_adapter, span_of
from workup_worker.engine.backends.triton.lora import shrink
from workup_worker.engine.backends.triton.packing import pack
from workup_worker.engine.backends.triton.sums import PartialSums
from workup_worker.engine.models.spec import ACTIVATIONS, Attention
from workup_worker.engine.models.weights import NF4_VALUES, Lora, Matrix
from workup_worker.engine.runners.paged.selfcheck import same_bytes
from workup_worker.engine.types import Chunk

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("guarded")]
# Half a unit in bfloat16's last place, and a little for float32 before it.
ROUNDING = {"rtol": 2**-8 + 1e-5, "atol": 1e-5}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*size, dtype=torch.float32):
    return torch.randn(size).to(DEVICE, dtype)


def nan_filled(*size, dtype=torch.bfloat16):
    return torch.full(size, torch.nan, dtype=dtype, device=DEVICE)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def matrix(outputs, inputs, quantised, biased=False):
    bias = normal(outputs, dtype=torch.bfloat16) if biased else None
    if not quantised:
        return Matrix(normal(outputs, inputs, dtype=torch.bfloat16) * inputs**-0.5, None, bias)
    codes = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8).to(DEVICE)
    return Matrix(codes, (0.5 + normal(outputs, inputs // 64).abs()) * inputs**-0.5, bias)


def lora(rank, outputs, inputs):
    return Lora((torch.randn(rank, inputs) * inputs**-0.5).bfloat16(), (torch.randn(outputs, rank) * 0.2).bfloat16())


def added(sums):
    return sum(sums.parts[1:], sums.parts[0].clone())


def adapter_table(layer, loras):
    """The adapters in their places, with room for the most rows of any test."""
    adapters = AdapterTable([layer], 260)
    adapters.place({place: pack_adapter([layer], [own]) for place, own in enumerate(loras)})
    return adapters


def shrunk(adapters, values, places):
    shrink(inputs := adapters.inputs(0, values.clone(), integers(places)))
    return inputs


def unwritten(rows, width):
    """For a kernel to write, with no adapter."""
    table = torch.zeros(1, 4, dtype=torch.int64, device=DEVICE)
    scratch = nan_filled(triton.cdiv(width, span_of(width)), rows, 16, dtype=torch.float32)
    return MatmulInputs(nan_filled(rows, width), integers([0] * rows), table, scratch, Schedule(lanes=1))


def scaling_by(*scales):
    """What a norm leaves for rows with these scales."""
    return torch.tensor(scales, device=DEVICE)[:, None] ** -2.0 * torch.tensor([0.75, 0.25], device=DEVICE)


@triton.jit
def stray(buffer, OFFSET: tl.constexpr):
    tl.store(buffer + OFFSET, 1.0)


@pytest.mark.parametrize("offset", [-1, 4])
def test_the_guards_catch_a_store_outside_a_buffer(offset):
    with pytest.raises(AssertionError, match="outside a buffer"):
        stray[(1,)](normal(4), offset)


@pytest.mark.parametrize(("depth", "hopper"), [(64, True), (128, True), (128, False)])
@pytest.mark.parametrize("lookup", nf4.LOOKUPS)
def test_every_code_in_every_place_becomes_its_value(lookup, depth, hopper, monkeypatch):
    monkeypatch.setattr(matmul, "_is_hopper", lambda: hopper)
    codes = (torch.arange(128)[:, None] * 37 + torch.arange(64) * 11).to(DEVICE, torch.uint8)
    layer = pack([Matrix(codes, torch.tensor([1.0, 2.0], device=DEVICE).repeat(128, 1))])
    inputs = shrunk(adapter_table(layer, []), torch.eye(128, dtype=torch.bfloat16, device=DEVICE), [0] * 128)
    tile = dataclasses.replace(tiles.TILES[128], lookup=lookup, depth=depth)
    found = added(tiles.MatmulRunner([layer], 128)(layer, inputs, tile))
    found[64:] /= 2
    values = torch.tensor(NF4_VALUES, device=DEVICE).bfloat16().float()
    assert len(codes.unique()) == 256
    assert torch.equal(found.T, values[torch.stack((codes >> 4, codes & 15), -1).flatten(1).long()])


STACKS = {"nf4": (1664, True, True), "odd blocks": (1088, True, True), "bfloat16": (192, False, False)}


@pytest.fixture(params=[*STACKS.values(), (192, True, False)], ids=[*STACKS, "mixed"])
def stacked(request):
    """Two layers of awkward widths, an uneven split of the sum, and adapters of ranks 1 to 40 on some of them."""
    inputs, *quantised = request.param
    matrices = [matrix(100, inputs, quantised[0], biased=True), matrix(40, inputs, quantised[1])]
    loras = [[None, None], [lora(40, 100, inputs), lora(1, 40, inputs)], [None, lora(16, 40, inputs)], [None, None]]
    return matrices, [*loras, [None, None], [lora(3, 100, inputs), None]], pack(matrices)


def test_a_matmul_with_each_rows_adapter_matches_float64(stacked):
    matrices, loras, layer = stacked
    # Adapters 1 and 5 share a lane.
    inputs, places = normal(19, layer.inputs, dtype=torch.bfloat16), [2, 1, 0, 3, 5] * 3 + [1, 0, 0, 2]
    adapters = adapter_table(layer, loras)
    sums = tiles.MatmulRunner([layer], 19)(layer, shrunk(adapters, inputs, places))
    found = (added(sums) + sums.bias).cpu()
    for index, (each, column) in enumerate(zip(matrices, layer.columns, strict=True)):
        rows = inputs.double().cpu()
        expected = rows @ each.dequantised().double().cpu().T + (0 if each.bias is None else each.bias.cpu())
        for row, place in enumerate(places):
            if own := loras[place][index]:
                expected[row] += own.up.double() @ (own.down.double() @ rows[row])
        # Weights and an adapter's inner values are rounded to bfloat16. A sum is about 1.
        torch.testing.assert_close(found[:, column : column + len(each.values)].double(), expected, rtol=0, atol=0.02)


def test_a_rows_bytes_depend_on_neither_its_tile_nor_its_neighbours(stacked):
    _, loras, layer = stacked
    multiply, inputs = tiles.MatmulRunner([layer], 260), normal(260, layer.inputs, dtype=torch.bfloat16)
    multiply.verify_tiles([layer] * (DEVICE.type == "cuda"), adapted=True)
    adapters, places = adapter_table(layer, loras), [0] * 250 + [2] * 4 + [1] * 6
    inputs[251] = torch.nan
    whole = multiply(layer, shrunk(adapters, inputs, places))
    assert len(whole.parts) == 1
    expected = added(whole)[252:]
    for first in (252, 240, 200):
        found = multiply(layer, shrunk(adapters, inputs[first:], places[first:]))
        assert len(found.parts) == layer.splits + 1 and same_bytes(added(found)[-8:], expected)
    assert expected.isfinite().all()


def test_a_tile_that_gives_other_bytes_on_a_device_is_not_used(monkeypatch):
    layer, project, used = pack([matrix(128, 64, True)]), matmul.project, []

    def one_tile_differs(layer, inputs, lookup_table, scratch, tile, in_parts):
        used.append(tile)
        sums = project(layer, inputs, lookup_table, scratch, tile, in_parts)
        sums.parts.mul_(1 + 2**-20 * (tile == tiles.TILES[32]))
        return sums

    monkeypatch.setattr(matmul, "project", one_tile_differs)
    multiply = tiles.MatmulRunner([layer], 32)
    multiply.verify_tiles([layer], adapted=True)
    multiply(layer, shrunk(adapter_table(layer, []), normal(32, 64, dtype=torch.bfloat16), [0] * 32))
    assert tiles.TILES[32] in multiply.rejected_tiles and used[-1] == tiles.SMALLEST


@pytest.mark.parametrize(("width", "branched"), [(192, False), (4160, False), (576, True)])
def test_the_embedding_and_the_norm_match_float64(width, branched):
    table, weight, parts = normal(9, width, dtype=torch.bfloat16), normal(width), normal(3, 5, width + 64)
    residual, inputs, bias = nan_filled(5, width, dtype=torch.float32), unwritten(5, width), normal(width + 64)
    squares, branch = torch.zeros(5, rowwise.squares_width(width), device=DEVICE), (normal(width), 0.3)
    rowwise.embed(integers([8, 0, 3, 3, 1]), table, residual, 12)
    expected = table[[8, 0, 3, 3, 1]].double() * 12
    for count in (0, 3):
        sums = PartialSums(parts[:count], 4, bias)
        rowwise.add_norm(sums, 0.25, residual, (weight, 0.5), squares, inputs, branch if branched else None)
        more = (parts[:count].double().sum(0) + bias)[:, :width]
        expected += 0.25 * (functional.rms_norm(more, [width], branch[0].double(), branch[1]) if branched else more)
        torch.testing.assert_close(residual.double(), expected, rtol=1e-6, atol=1e-6)
        normed = functional.rms_norm(expected, [width], weight.double(), 0.5)
        torch.testing.assert_close(inputs.values.double() * squares.sum(1, True).rsqrt(), normed, **ROUNDING)
        gathered = rowwise.gather_normed(integers([4, 1]), residual, weight, squares)
        torch.testing.assert_close(gathered.double(), normed[[4, 1]], **ROUNDING)


@pytest.mark.parametrize(
    ("name", "function"), [("silu", functional.silu), ("gelu_new", lambda x: functional.gelu(x, approximate="tanh"))]
)
def test_the_activation_matches_float64(name, function):
    parts, bias, gated = normal(2, 5, 2 * 640) * 3, normal(2 * 640), unwritten(5, 576)
    parts[0, 0, :2] = torch.tensor([-1e4, 1e4])
    scales = torch.tensor([1, 2, 0.5, 1, 0.25], device=DEVICE)
    rowwise.activate(PartialSums(parts, 2, bias), scaling_by(*scales), ACTIVATIONS[name], gated)
    gate, up = (parts.double().sum(0) * scales[:, None] + bias).unflatten(1, (2, -1))[..., :576].unbind(1)
    torch.testing.assert_close(gated.values.double(), function(gate) * up, **ROUNDING)


def test_every_schedule_writes_and_shrinks_the_same_inputs():
    layer, sums, found = pack([matrix(128, 320, True)]), PartialSums(normal(1, 19, 2 * 384), 1), []
    adapters = adapter_table(layer, [[None], *([lora(rank, 128, 320)] for rank in (4, 20, 16, 1, 8))])
    for adapters.schedule in Schedule(), Schedule(fused=False), Schedule(lanes=1, adapters_last=False):
        adapters.zero()
        inputs = adapters.inputs(0, nan_filled(19, 320), integers([row // 3 % 6 for row in range(19)]))
        rowwise.activate(sums, scaling_by(*[2] * 19), ACTIVATIONS["silu"], inputs)
        found.append(tiles.MatmulRunner([layer], 19)(layer, inputs).parts)
    assert found[0][0, 3:18].any(1).all() and all(same_bytes(each, found[0]) for each in found)


class AttentionLayer:
    """One layer's rotation and attention, for sequences whose pages lie out of order in a cache full of NaN."""

    def __init__(self, heads, kv_heads, size, window, rotary, length):
        self.spec = SimpleNamespace(heads=heads, kv_heads=kv_heads, head_size=size)
        self.step = Attention((), 0, size**-0.5, window, rotary)
        self.columns = 0, heads * size + 16, (heads + kv_heads) * size + 48
        self.sums = normal(2, 2, length, self.columns[2] + kv_heads * size)  # [sequence, part, position, column]
        angles = normal(length, size // 2) * 3
        self.rope_table = torch.stack((angles.cos(), angles.sin()), 1)
        self.pages = torch.randperm(2 * -(-length // PAGE_TOKENS)).view(2, -1).tolist()
        self.cache = nan_filled(2 * len(self.pages[0]), 2, kv_heads, PAGE_TOKENS, size)
        self.batch = Batch(2, length, attention.QUERIES // (heads // kv_heads))

    def run(self, *spans):
        """Each span is a sequence, a start and an end. The step has one more row, which holds no token."""
        spec = self.spec
        self.batch.fill(
            [PlacedChunk(Chunk(at, start, [0] * (end - start), 0), 0, self.pages[at]) for at, start, end in spans]
        )
        tables, rows = BatchTables.from_buffer(torch.tensor(self.batch.buffer, device=DEVICE)), self.batch.rows + 1
        parts = torch.cat([*(self.sums[at, :, start:end] for at, start, end in spans), self.sums[0, :, :1]], 1)
        queries = nan_filled(rows, spec.heads * spec.head_size)
        attended, squares = unwritten(*queries.shape), scaling_by(*[0.5] * rows)
        scratch = (
            nan_filled(attention.LANES, rows, spec.heads, size, dtype=torch.float32) for size in (spec.head_size, 2)
        )
        attention.rotate(
            spec,
            self.step,
            PartialSums(2 * parts, 2),
            squares,
            self.columns,
            tables,
            self.rope_table,
            queries,
            self.cache,
        )
        attention.attend(spec, self.step, queries, self.cache, tables, self.batch.runs + 1, *scratch, attended)
        assert not attended.values[-1].any()
        return attended.values[:-1].float()

    def exact(self, sequence):
        spec, sums = self.spec, self.sums[sequence].double().sum(0)
        counts = spec.heads, spec.kv_heads, spec.kv_heads
        heads = [
            sums[:, at : at + count * spec.head_size].unflatten(1, (count, -1)).transpose(0, 1)
            for at, count in zip(self.columns, counts, strict=True)
        ]
        for index in (0, 1) if self.step.rotary else ():
            turned = torch.complex(*heads[index].chunk(2, -1)) * torch.complex(*self.rope_table.double().unbind(1))
            heads[index] = torch.cat((turned.real, turned.imag), -1)
        distance = (positions := torch.arange(len(sums), device=DEVICE))[:, None] - positions
        seen = (distance >= 0) & (distance < (self.step.window or len(sums)))
        rounded = (each.bfloat16().double()[None] for each in heads)
        return functional.scaled_dot_product_attention(*rounded, seen, enable_gqa=True)[0].transpose(0, 1).flatten(1)


@pytest.mark.parametrize(
    "shape",
    [(2, 1, 128, None, True, 330), (3, 1, 24, 70, True, 200), (2, 2, 80, 5, False, 70), (8, 1, 256, None, True, 66)],
    ids=["six pages", "groups of 3 in a window", "no rotary", "wide heads"],
)
def test_attention_matches_float64_and_has_the_same_bytes_however_it_is_cut(shape):
    layer, end = AttentionLayer(*shape), shape[-1]
    whole = layer.run((0, 0, end))
    torch.testing.assert_close(whole.double(), layer.exact(0), rtol=2**-7, atol=0.012)
    beside = layer.run((1, 0, 3), (0, end - 9, end - 1))
    torch.testing.assert_close(beside[:3].double(), layer.exact(1)[:3], rtol=2**-7, atol=0.012)
    assert same_bytes(torch.cat((beside[3:], layer.run((0, end - 1, end)))), whole[-9:])
