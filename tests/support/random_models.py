"""Random programs of products, calls, loops and branches, with their MACs."""

import random
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants

MISLEADING_NAMES = """
    loss cost save gradients adam Adam metrics while cond train optimizer init
    StatefulPartitionedCall PartitionedCall body then accuracy summary momentum
    RMSProp lion muon global_step moving_mean beta1_power iterations total count
""".split()


def seeds(quick, long):
    """The first few run in `make test`, and all of them in `make test-all`."""
    slow = [pytest.param(n, marks=pytest.mark.slow) for n in range(quick, long)]
    return pytest.mark.parametrize("seed", [*range(quick), *slow])


class Part(NamedTuple):
    apply: object  # takes x and n, and returns the new x
    macs: int


class Program(tf.Module):
    """y from x [rows, width] and an integer n, on which loops and branches
    depend. `macs` is for n = `self.n`."""

    def __init__(self, seed, rows=2, width=8, constant_weights=False):
        self._random = random.Random(seed)
        self._constant_weights = constant_weights
        self.rows, self.width = rows, width
        self.n = self._random.randint(1, 3)
        self.weights = []
        whole = self._sequence(depth=3)
        self.macs = whole.macs
        self.call = tf.function(
            lambda x, n: tf.identity(whole.apply(x, n), "y"),
            input_signature=[
                tf.TensorSpec([rows, width], name="x"),
                tf.TensorSpec([], tf.int32, name="n"),
            ],
            autograph=False,
        )

    def _weight(self, rows, columns):
        values = np.random.default_rng(len(self.weights)).random(
            (rows, columns)
        )
        if self._constant_weights:
            self.weights.append(None)
            return (values / rows).astype("float32")
        self.weights.append(tf.Variable(values / rows, dtype=tf.float32))
        return self.weights[-1]

    def _products(self):
        inner = self._random.randint(1, 2 * self.width)
        first = self._weight(self.width, inner)
        second = self._weight(inner, self.width)
        scope = self._random.choice(MISLEADING_NAMES)

        def apply(x, n):
            with tf.name_scope(scope):
                return tf.tanh(x @ first) @ second

        return Part(apply, 2 * self.rows * self.width * inner)

    def _calls(self, depth):
        body = self._sequence(depth)
        function = tf.function(body.apply, autograph=False)
        times = self._random.randint(1, 2)

        def apply(x, n):
            for _ in range(times):
                x = function(x, n)
            return x

        return Part(apply, times * body.macs)

    def _loop(self, depth):
        body = self._sequence(depth)
        fixed = self._random.choice([None, None, 2, 3])

        def apply(x, n):
            return tf.while_loop(
                lambda i, x: i < (fixed or n),
                lambda i, x: (i + 1, body.apply(x, n)),
                (0, x),
            )[1]

        return Part(apply, (fixed or self.n) * body.macs)

    def _loop_on_data(self, depth):
        """Only a run can tell its turns: tanh is below 2 whatever x is."""
        body = self._sequence(depth)

        def apply(x, n):
            return tf.while_loop(
                lambda i, x: (i < n) & (tf.tanh(x[0, 0]) < 2),
                lambda i, x: (i + 1, body.apply(x, n)),
                (0, x),
            )[1]

        return Part(apply, self.n * body.macs)

    def _branch(self, depth):
        yes, no = self._sequence(depth), self._sequence(depth)
        on_data = self._random.random() < 0.5

        def apply(x, n):
            test = tf.tanh(x[0, 0]) < 2 if on_data else n > 1
            return tf.cond(
                test, lambda: yes.apply(x, n), lambda: no.apply(x, n)
            )

        return Part(apply, yes.macs if on_data or self.n > 1 else no.macs)

    def _switch(self, depth):
        cases = [self._sequence(depth) for _ in range(3)]

        def apply(x, n):
            return tf.switch_case(
                n - 1, [lambda case=case: case.apply(x, n) for case in cases]
            )

        return Part(apply, cases[self.n - 1].macs)

    def _part(self, depth):
        if depth == 0 or self._random.random() < 0.3:
            return self._products()
        kinds = [self._calls, self._loop, self._loop_on_data, self._branch]
        return self._random.choice([*kinds, self._switch])(depth - 1)

    def _sequence(self, depth):
        parts = [self._part(depth) for _ in range(self._random.randint(1, 2))]

        def apply(x, n):
            for part in parts:
                x = part.apply(x, n)
            return x

        return Part(apply, sum(part.macs for part in parts))

    def save(self, path="saved"):
        tf.saved_model.save(self, path, self.call)
        return path

    def freeze(self, lowered):
        """Its GraphDef, whose output is Identity."""
        frozen = convert_to_constants.convert_variables_to_constants_v2(
            self.call.get_concrete_function(), lower_control_flow=lowered
        )
        return frozen.graph.as_graph_def()

    def record(self, graph_def):
        """The RunMetadata of a run by TensorFlow alone, with its defaults."""
        v1 = tf.compat.v1
        feed = {"x:0": np.ones((self.rows, self.width)), "n:0": self.n}
        options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        run_meta = v1.RunMetadata()
        with tf.Graph().as_default(), v1.Session() as session:
            tf.import_graph_def(graph_def, name="")
            session.run("Identity:0", feed, options, run_meta)
        return run_meta


def write(message, path):
    with open(path, "wb") as file:
        file.write(message.SerializeToString())
    return path
