import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workup.evaluation.answers import ABSENT
from workup.evaluation.compare.diff import find_changes
from workup.evaluation.compare.scores import score_of

# There are only a few leaves and keys, so that two values often share some.
LEAVES = st.sampled_from([None, True, False, 0, 1, 1.0, "", "1", "a"])
KEYS = st.sampled_from(["a", "b", "0", "a/b", "~1", ""])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8)


def canonical(value):
    return json.dumps(value, sort_keys=True)


def patched(value, found):
    """Applies the changes by their pointers.

    Removals go last and in reverse, so that no list index shifts too early.
    """
    root = {"": json.loads(json.dumps(value))}
    for change in [each for each in found if each.b is not ABSENT] + [each for each in found[::-1] if each.b is ABSENT]:
        *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in change.pointer.split("/"))
        container = root
        for step in steps:
            container = container[int(step) if isinstance(container, list) else step]
        last = int(last) if isinstance(container, list) else last
        assert change.a is ABSENT or canonical(container[last]) == canonical(change.a)
        if change.b is ABSENT:
            del container[last]
        elif isinstance(container, list):
            container[last : last + 1] = [change.b]
        else:
            container[last] = change.b
    return root[""]


@settings(max_examples=200)
@given(VALUES, VALUES, VALUES)
def test_the_changes_turn_one_value_into_the_other_and_none_is_redundant(a, b, shared):
    for first, second in [(a, b), ({"x": [shared, a]}, {"x": [shared, b]})]:
        found = list(find_changes(first, second))
        assert canonical(patched(first, found)) == canonical(second)
        assert bool(found) == (canonical(first) != canonical(second))
        for change in found:
            assert not (type(change.a) is type(change.b) and isinstance(change.a, dict | list))
            assert ABSENT in (change.a, change.b) or canonical(change.a) != canonical(change.b)
        assert {(each.pointer, id(each.b)) for each in found} == {
            (e.pointer, id(e.a)) for e in find_changes(second, first)
        }


def test_a_field_merges_list_indexes_but_not_keys_that_look_like_indexes():
    assert [each.field for each in find_changes({"0": [1, 2]}, {"0": [2, 1]})] == ["/0/*", "/0/*"]


def test_the_interval_of_a_mean_is_students_t_interval():
    # The sleep data of Student's paper, in tenths of their size. R's paired t.test gives 0.7001142 to 2.4598858.
    a = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    b = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    score = score_of([(x / 10, y / 10) for x, y in zip(a, b, strict=True)], is_binary=False)
    assert score.interval == pytest.approx((0.07001142, 0.24598858))
    assert (score.b_better, score.b_worse) == (9, 0)
    assert score_of([(0.2, 0.5)], is_binary=False).interval is None


@pytest.mark.parametrize(("wins", "ties", "is_clear"), [(0, 30, False), (2, 0, False), (4, 26, False), (10, 20, True)])
def test_few_differing_cases_prove_nothing(wins, ties, is_clear):
    score = score_of([(0, 1)] * wins + [(1, 1)] * ties, is_binary=True)
    low, high = score.interval
    assert (low > 0) == is_clear and low < score.difference <= high
