"""NumPy's twins on several threads."""

import threading

import numpy as np
import pytest

import agents
from benchmarks.jobs import ROOT
from nnet_gpu.kernels import matmul, threads
from tests.reference import small_integers

pytestmark = pytest.mark.skipif(not threads.numpys_blas(), reason="this BLAS has no thread count")


@pytest.fixture
def two():
    """Each of two parts waits for the other, so no one thread can take both."""
    with threads.blas().limit(limits=2):
        yield threading.Barrier(2, timeout=30)
        assert threads.numpys_blas().get_num_threads() == 2


def test_parts_run_side_by_side_with_blas_on_one_thread_and_come_back_in_order(two):
    def work(part):
        two.wait()
        return list(range(5))[part], threads.numpys_blas().get_num_threads()

    assert threads.share(work, 5, 3) == [([0, 1, 2], 1), ([3, 4], 1)]


def test_another_threads_error_is_raised_under_the_callers_error_state(two):
    def work(part):
        two.wait()
        if threading.current_thread() is not caller:
            np.ones(1) / 0

    caller = threading.current_thread()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        threads.share(work, 2, 1)


@pytest.mark.parametrize("shape", [(700, 90, 300), (33, 900, 700), (0, 3, 2), (2, 0, 3), (0, 1, 0)])
def test_a_product_in_parts_is_the_whole_product(two, shape):
    a, b = small_integers(shape[:2]), small_integers(shape[1:], seed=1)
    np.testing.assert_array_equal(matmul.matmul(a, b), a.astype(int) @ b.astype(int))


def test_only_a_network_that_gains_by_them_gets_every_core(monkeypatch):
    monkeypatch.setattr("agents.machine.cores", lambda: 6)
    own = {"model": f"{ROOT}/examples/layer_from_ops.py:build", "check": False}
    cases = [({}, 1), ({"network": "slim"}, 6), (own, 6), ({"obs_type": "ram"}, 1)]
    for given, count in cases:
        assert agents.DoubleDQN("pong", **given).config.threads == count


@pytest.mark.parametrize("preset", ["laptop", "cleanrl"])
def test_the_number_of_threads_changes_no_weight(preset):
    def weights(count):
        small = {"buffer_size": 200, "learning_starts": 40, "workers": 1, "check": False}
        with agents.DoubleDQN("pong", preset=preset, threads=count, **small) as agent:
            assert agent.learn(52).updates
            return agent.online.get_state()

    np.testing.assert_equal(weights(1), weights(3))
