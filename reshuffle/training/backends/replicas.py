"""The same steps on several devices or workers, through tf.distribute."""

import io
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.training.backends.engine import Batch, Cluster, Engine, Step, Train
from reshuffle.training.backends.tensorflow import TensorFlowEngine, batch_at, loop, name_devices, traced
from reshuffle.training.config import TrainConfig

_SEEDS_APART = 1_000_003
# Keras's names for the variables that differ between replicas.
_CARRIED, _SEED = "rnn_state", "seed_generator_state"


def choose_engine(config: TrainConfig, cluster: Cluster, parts: int) -> Engine:
    if cluster.workers > 1:
        try:
            strategy = tf.distribute.MultiWorkerMirroredStrategy()
        except RuntimeError as error:
            raise UserError(f"TF_CONFIG: a worker must join before TensorFlow is first used here. {error}") from None
        return ReplicaEngine(config, strategy, cluster)
    gpus = tf.config.list_logical_devices("GPU")
    if config.strategy == "mirrored" or (config.strategy == "auto" and len(gpus) > 1):
        devices = gpus or tf.config.list_logical_devices("CPU")
        return ReplicaEngine(config, tf.distribute.MirroredStrategy([device.name for device in devices]), cluster)
    return TensorFlowEngine(config, 1 if gpus or config.jit is True else parts)


class ReplicaEngine(TensorFlowEngine):
    """Each replica takes an equal run of the rows of every batch."""

    def __init__(self, config: TrainConfig, strategy: Any, cluster: Cluster) -> None:
        super().__init__(config)
        if config.jit is True:
            raise UserError("train.jit: true works on one device only. Set it to auto, or train.strategy to single.")
        self._strategy = strategy
        self._local = strategy.extended.worker_devices
        self._first = cluster.rank * len(self._local)
        self.cluster = cluster
        self.replicas = strategy.num_replicas_in_sync
        if self.replicas != len(self._local) * cluster.workers:
            raise UserError("train.strategy: every worker must have the same number of GPUs.")
        self.devices = f"TensorFlow on {name_devices(self.replicas)}"
        self.devices += f", over {cluster.workers} workers" if cluster.workers > 1 else ""

        def total(numbers: Any) -> Any:
            shares = self._spread([numbers, *[tf.zeros_like(numbers)] * (len(self._local) - 1)])
            return strategy.reduce("sum", strategy.run(tf.identity, (shares,)), None)

        self._sum = tf.function(total, input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)

    def scope(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = self._strategy.scope()
        return scope

    def gradients(self, forward: Callable[[], tuple[Any, Any]], weights: list[Any], variables: list[Any]) -> Any:
        """Sum them here, so that the optimizer clips, and looks for an overflow in, what one device would have."""
        shares, extra = super().gradients(forward, weights, variables)
        sums = iter(tf.distribute.get_replica_context().all_reduce("sum", [x for x in shares if x is not None]))
        return [None if share is None else next(sums) for share in shares], extra

    def stage(self, batches: Batch) -> Any:
        shares = []
        for number, device in enumerate(self._local):
            share = tf.nest.map_structure(lambda x, n=number: np.split(x, len(self._local), axis=1)[n], batches)
            with tf.device(device):
                shares.append(tf.nest.map_structure(tf.identity, share))
        return shares

    def trainer(self, step: Step, *, varying: bool) -> Train:
        seeds = [variable for variable in step.variables if variable.name == _SEED]
        self.write(seeds, self.read(seeds))

        def run(shares: list[Batch], start: Any, stop: Any) -> Any:
            batches = self._spread(shares)
            loop(lambda number: self._strategy.run(lambda mine: step(batch_at(mine, number)), (batches,)), start, stop)
            return step.results()

        call = traced(run)
        return lambda shares, start, stop: call(shares, np.int32(start), np.int32(stop))

    def read(self, variables: list[Any]) -> list[Array]:
        """Return, on the first worker, what one device would hold: metrics summed, carried state in full."""
        values = []
        for variable in variables:
            if variable.name == _CARRIED:
                rows = self._spread([tf.identity(part) for part in self._parts(variable)])
                values.append(self._strategy.gather(rows, axis=0).numpy())
            else:
                values.append((self._parts(variable)[0] if variable.name == _SEED else variable).numpy())
        return values

    def write(self, variables: list[Any], values: list[Array]) -> None:
        for variable, value in zip(variables, values, strict=True):
            if variable.name not in (_CARRIED, _SEED):
                variable.assign(value)
                continue
            for replica, part in enumerate(self._parts(variable), self._first):
                if variable.name == _CARRIED:
                    part.assign(np.split(value, self.replicas)[replica])
                else:  # or every replica would draw the same dropout mask
                    part.assign(value + np.array([replica * _SEEDS_APART, 0], value.dtype))

    def anyone(self, *flags: bool) -> list[bool]:
        if self.cluster.workers == 1:
            return list(flags)
        return [bool(total) for total in self._summed(np.array(flags, np.int64))]

    def gather(self, arrays: list[Array]) -> list[list[Array]]:
        """Each worker puts its bytes in its own stretch of a buffer of zeros, and the buffers are summed."""
        workers, rank = self.cluster.workers, self.cluster.rank
        if workers == 1:
            return [arrays]
        mine = _packed(arrays)
        ends = np.cumsum(self._summed(len(mine) * (np.arange(workers) == rank)))
        words = self._summed(np.pad(mine, (ends[rank] - len(mine), ends[-1] - ends[rank])))
        return [_unpacked(theirs) for theirs in np.split(words, ends[:-1])]

    def _summed(self, numbers: Array) -> Array:
        """Return the sum over the workers of an int64 vector."""
        with self.explaining_errors():
            return np.asarray(self._sum(numbers))

    def _explanation(self, error: Exception) -> str | None:
        lost = isinstance(error, tf.errors.OpError) and re.search("[Cc]ollective|GRPC|gRPC|/job:worker", error.message)
        explanation = super()._explanation(error)
        if not explanation and lost and self.cluster.workers > 1:
            return (
                "Another worker has stopped, or cannot be reached. Stop the rest and start the job again: it resumes "
                "from its last checkpoint."
            )
        return explanation

    def _parts(self, variable: Any) -> tuple[Any, ...]:
        parts: tuple[Any, ...] = variable.value.values
        return parts

    def _spread(self, shares: list[Any]) -> Any:
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group % len(shares)]
        )


def _packed(arrays: list[Array]) -> Array:
    """Return `arrays` as int64 words: how many they are, and then each as a `.npy` file."""
    file = io.BytesIO()
    for array in (np.array(len(arrays)), *arrays):
        np.save(file, array, allow_pickle=False)
    file.write(bytes(-file.tell() % 8))
    return np.frombuffer(file.getbuffer(), np.int64)


def _unpacked(words: Array) -> list[Array]:
    file = io.BytesIO(words.tobytes())
    return [np.load(file) for _ in range(np.load(file))]
