"""Each private name still does what it is used for. `without_summing` is tested with the replicas."""

import random
import re

import numpy as np

from tests.tools import ROOT


def test_no_other_file_imports_a_private_module_or_reads_a_private_name_of_a_keras_object():
    private = re.compile(r"keras\.src|tensorflow\.python|\b(model|layer|optimizer|metric|variable)\._[a-z]")
    files = [file for folder in ("models", "reshuffle") for file in (ROOT / folder).rglob("*.py")]
    assert [file.name for file in files if private.search(file.read_text(encoding="utf-8"))] == ["keras_compat.py"]


def test_layers_logits_and_directions_are_found():
    import keras

    from reshuffle.keras_compat import all_layers, cached_logits, direction

    inner = keras.layers.Dense(1)
    assert inner in all_layers(keras.Sequential([keras.Sequential([keras.layers.TimeDistributed(inner)])]))
    logits = keras.ops.ones((1, 2))
    assert cached_logits(keras.activations.softmax(logits)) is logits
    assert cached_logits(logits) is None
    assert [direction(kind()) for kind in (keras.metrics.AUC, keras.metrics.MeanSquaredError)] == ["up", "down"]


def test_a_seeded_block_repeats_and_the_callers_draws_carry_on_after_it():
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.config import is_op_determinism_enabled

    from reshuffle.keras_compat import Isolation, seeded

    def draws():
        return [random.random(), np.random.rand(), float(keras.random.normal(())), float(tf.random.normal(()))]  # noqa: NPY002

    with seeded(1):
        first, second = draws(), draws()
    with seeded(1):
        assert draws() == first
        with seeded(2, "mixed_float16"):
            assert keras.layers.Dense(1).compute_dtype == "float16"
            assert not set(draws()) & {*first, *second}
        with Isolation(3, deterministic=True):
            assert is_op_determinism_enabled()
        assert (keras.config.dtype_policy().name, is_op_determinism_enabled()) == ("float32", False)
        assert draws()[:3] == second[:3]
    found = []
    for _ in range(2):
        with Isolation(3):
            found.append(float(keras.random.normal(())))
    assert found[0] == found[1]
