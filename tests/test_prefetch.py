import threading

import pytest

from d3st_jax.prefetch import prefetched


@pytest.mark.parametrize("depth", [0, 1, 8])
@pytest.mark.parametrize("count", [0, 1, 20])
def test_items_come_whole_and_in_order(count, depth):
    assert list(prefetched(iter(range(count)), depth)) == list(range(count))


def test_it_works_ahead_as_far_as_its_depth():
    made, fourth = [], threading.Event()

    def items():
        for number in range(100):
            made.append(number)
            if number == 3:
                fourth.set()
            yield number

    stream = prefetched(items(), 3)
    assert next(stream) == 0
    assert fourth.wait(30)
    stream.close()
    assert made == [0, 1, 2, 3]


def test_an_error_comes_in_its_items_place():
    stream = prefetched((1 // number for number in (1, 0)), 4)
    assert next(stream) == 1
    with pytest.raises(ZeroDivisionError):
        next(stream)
