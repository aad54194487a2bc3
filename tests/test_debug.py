import numpy as np
import pytest

import agents
import nnet_gpu as nn
from nnet_gpu import debug, layers, ops


def test_a_graph_is_drawn_with_each_tensor_once_and_parameters_by_name():
    model = nn.Module()
    model.parts = {'a "b"': layers.Dense(2, 3, bias=False)}
    y = model.parts['a "b"'](np.ones((1, 2), np.float32))
    assert debug.to_dot(y * y, model).splitlines()[2:] == [
        r'  n0 [label="Multiply\n(1, 3) float32", shape=box]',
        "  n1 -> n0",
        "  n1 -> n0",
        r'  n1 [label="Convolution\n(1, 3) float32", shape=box]',
        "  n2 -> n1",
        "  n3 -> n1",
        r'  n2 [label="Tensor\n(1, 2) float32", fillcolor=gray90]',
        r'  n3 [label="parts.a \"b\".weight\n(3, 2) float32", fillcolor=lightblue]',
        "}",
    ]


def test_the_first_nan_stops_even_a_captured_function(backend):
    model = nn.Sequential(layers.ReLU(), lambda x: ops.log(1 - x), layers.Tanh())
    function = nn.capture(model, strict=True)
    with debug.stop_on_nan():
        function(nn.Tensor([0.5]))
    for _ in range(4):
        function(nn.Tensor([0.5]))
    message = r"made by Log.forward, in Sequential, .*test_debug.py, line \d+ .*ops.log"
    with debug.stop_on_nan(), pytest.raises(FloatingPointError, match=message):
        function(nn.Tensor([2]))


def test_a_nan_going_back_names_the_line_that_went_forward(backend):
    with debug.stop_on_nan():
        root = ops.sqrt(nn.Tensor([0], requires_grad=True))
        with pytest.raises(FloatingPointError, match=r"made by Sqrt.backward, .*root = ops.sqrt"):
            (root * 0).backward()
        with pytest.raises(FloatingPointError, match="was given to Add"):
            nn.Tensor(np.nan) + 1


def test_the_profile_of_an_update(backend):
    agent = agents.DoubleDQN("CartPole-v1", learning_starts=8, batch_size=2, epsilon_end=1).learn(
        16
    )
    with debug.profile() as profile:
        agent.learn(2)
    calls = {name: cost.calls for name, cost in (profile.ops | profile.kernels).items()}
    forward = "convolution.forward" if backend == "cpu" else "convolution.product Forward"
    # Three layers, in three passes forward and one back.
    assert calls.items() >= {"Convolution.forward": 9, "Convolution.backward": 3}.items()
    assert calls.items() >= {forward: 9, "Adam.step": 1, "optimizers.update": 1}.items()
    assert all(cost.seconds > 0 for cost in profile.kernels.values())
    assert all(name in str(profile) for name in calls)
