"""An epoch through `train` on each backend, beside the same network in Keras's `fit` and in PyTorch."""

from collections.abc import Iterator

from benchmarks import samples
from benchmarks.fitting import MODELS, our_epoch_apart
from benchmarks.measuring import BACKENDS, TUNED, Row, against_best, peer, scaled
from reshuffle.data.threads import count_cores
from reshuffle.data.types import Array

_CALL = 64 * 64  # examples in one execution of the Keras peer. Whole ones spare it a second compilation


def _count(calls: int) -> int:
    return scaled(calls, 1) * _CALL


def _compared(name: str, work: str, x: Array, y: Array, *targets: float) -> Iterator[Row]:
    keys = samples.arrays(x, y)
    rates = peer("torch_loop:rates", name, keys["path"])
    for backend in ("jax", "tensorflow"):
        rates |= peer("keras_fit:rates", name, keys["path"], max(rates.values()), backend=backend)
    if name == "lstm":  # with a JAX device for each core, as ours has
        flags = f"{TUNED['XLA_FLAGS']} --xla_backend_extra_options=xla_cpu_disable_loop_unrolling=true"
        cores = {"JAX_NUM_CPU_DEVICES": str(count_cores()), "XLA_FLAGS": flags}
        rates |= peer("keras_fit:rates", name, keys["path"], max(rates.values()), backend="jax", **cores)
    for backend, title in BACKENDS.items():
        speed, _ = our_epoch_apart(keys, MODELS[name], backend=backend)
        yield against_best(f"{work}, {len(x):,} examples, on {title}", speed, rates, *targets)


def mlp() -> Iterator[Row]:
    return _compared("mlp", "MLP 128-64 on 32 columns", *samples.floats(_count(128), 32), 1.7, 2.5)


def lstm() -> Iterator[Row]:
    return _compared("lstm", "LSTM(64) on 32 steps x 8", *samples.floats(_count(8), 32, 8), 1.35, 2)


def cnn() -> Iterator[Row]:
    return _compared("cnn", "CNN 16-32 on 28 x 28", *samples.pixels(_count(8), 28, 28, 1), 1.6, 2)
