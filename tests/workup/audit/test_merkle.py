"""Our proofs against RFC 9162's own recursive definitions, which are written out here."""

from functools import cache
from hashlib import sha256

from workup.audit import ledger, merkle, parse
from workup.audit.tree import StoredTree

LEAVES = tuple(bytes([number]) for number in range(34))


def largest_power_of_two_below(size):
    return max(2**power for power in range(20) if 2**power < size)


@cache
def mth(leaves):
    if len(leaves) < 2:
        return sha256(b"".join(b"\0" + leaf for leaf in leaves)).digest()
    return sha256(
        b"\1"
        + mth(leaves[: largest_power_of_two_below(len(leaves))])
        + mth(leaves[largest_power_of_two_below(len(leaves)) :])
    ).digest()


def path(m, leaves):
    if len(leaves) == 1:
        return []
    k = largest_power_of_two_below(len(leaves))
    return [*path(m, leaves[:k]), mth(leaves[k:])] if m < k else [*path(m - k, leaves[k:]), mth(leaves[:k])]


def subproof(m, leaves, b=True):
    if m == len(leaves):
        return [] if b else [mth(leaves)]
    k = largest_power_of_two_below(len(leaves))
    if m <= k:
        return [*subproof(m, leaves[:k], b), mth(leaves[k:])]
    return [*subproof(m - k, leaves[k:], False), mth(leaves[:k])]


def subtree(start, end):
    return mth(LEAVES[start:end])


def damaged_proofs(proof):
    yield [*proof, bytes(32)]
    for place in range(len(proof)):
        yield [*proof[:place], bytes(32), *proof[place + 1 :]]
        yield [*proof[:place], *proof[place + 1 :]]


def test_a_tree_can_be_extended_from_any_size():
    for size in range(len(LEAVES)):
        frontier = merkle.Frontier(size, subtree)
        assert frontier.root == mth(LEAVES[:size])
        for leaf in LEAVES[size:]:
            frontier.append(leaf)
        assert frontier.root == mth(LEAVES)


def test_every_proof_of_a_small_tree_is_the_rfcs_and_no_other_passes():
    for size in range(1, len(LEAVES) + 1):
        root = mth(leaves := LEAVES[:size])
        for index, leaf in enumerate(leaves):
            assert (proof := merkle.inclusion_proof(index, size, subtree)) == path(index, leaves)
            assert [at for at in range(-1, size + 1) if merkle.proves_inclusion(leaf, at, size, root, proof)] == [index]
            assert not any(merkle.proves_inclusion(leaf, index, size, root, bad) for bad in damaged_proofs(proof))

            count, before = index + 1, mth(leaves[: index + 1])
            assert (proof := merkle.consistency_proof(count, size, subtree)) == subproof(count, leaves)
            assert merkle.proves_consistency(count, before, size, root, proof)
            assert not merkle.proves_consistency(count, bytes(32), size, root, proof)
            assert not merkle.proves_consistency(size + 1, root, size, root, proof)
            assert not any(merkle.proves_consistency(count, before, size, root, bad) for bad in damaged_proofs(proof))


def test_the_stored_tree_is_that_of_the_entries(store):
    count = 300
    with store.db.write() as tx:
        for _ in range(count):
            ledger.append(tx, {"kind": "erasure"})
        leaves = tuple(bytes.fromhex(parse(line)["hash"]) for line in ledger.page(tx, 1, count))
        assert tx.value("SELECT count(*) FROM wu_tree") == 4 + 2 + 1
        for size in (1, 63, 64, 65, 256, 257, count):
            assert merkle.Frontier(size, StoredTree(tx).subtree).root == mth(leaves[:size])
            assert merkle.inclusion_proof(size // 3, size, StoredTree(tx).subtree) == path(size // 3, leaves[:size])
