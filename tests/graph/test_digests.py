import numpy as np

from zoo.graph import digest_of


def test_an_array_within_a_part_counts_in_full():
    first, second = np.zeros((2, 2000))
    second[1000] = 1
    assert digest_of([("table", first)]) != digest_of([("table", second)])
    with np.printoptions(precision=2):
        assert digest_of((np.array(0.101),)) != digest_of((np.array(0.102),))
