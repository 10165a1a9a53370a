"""The same steps on several devices or workers, through tf.distribute."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from reshuffle.data.schema import Array
from reshuffle.errors import UserError
from reshuffle.models.registry import seed_variables, state_variables
from reshuffle.training.backends.engine import Cluster, Engine, Steps, Train
from reshuffle.training.backends.tensorflow import TensorFlowEngine, compiled, loop, name_devices, train_step
from reshuffle.training.config import TrainConfig

_SEEDS_APART = 1_000_003


def choose_engine(config: TrainConfig, cluster: Cluster, parts: int) -> Engine:
    if config.deterministic:
        tf.config.experimental.enable_op_determinism()
    if cluster.workers > 1:  # must come before anything that starts the runtime
        return ReplicaEngine(tf.distribute.MultiWorkerMirroredStrategy(), cluster)
    if tf.config.get_visible_devices("GPU") or config.strategy == "mirrored":
        parts = 1
    gpus = tf.config.list_logical_devices("GPU")
    if config.strategy == "mirrored" or (config.strategy == "auto" and len(gpus) > 1):
        devices = gpus or tf.config.list_logical_devices("CPU")
        return ReplicaEngine(tf.distribute.MirroredStrategy([device.name for device in devices]), cluster)
    return TensorFlowEngine(parts, deterministic=config.deterministic)


def _clip_after_summing(optimizer: Any) -> None:
    """Keras clips each replica's share of the gradient, which would make the limit grow with their number."""
    if optimizer.gradient_accumulation_steps:
        raise UserError(
            "train.optimizer: gradient_accumulation_steps works on one device only. Raise data.batch_size "
            "in its place, or set train.strategy: single."
        )
    clip, total = optimizer._clip_gradients, optimizer._all_reduce_sum_gradients

    def sum_and_clip(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        gradients, variables = zip(*total(pairs), strict=True)
        return list(zip(clip(list(gradients)), variables, strict=True))

    optimizer._clip_gradients, optimizer._all_reduce_sum_gradients = list, sum_and_clip


class ReplicaEngine(TensorFlowEngine):
    """Each replica takes an equal run of the rows of every batch."""

    def __init__(self, strategy: Any, cluster: Cluster) -> None:
        super().__init__()
        self._strategy = strategy
        self._local = strategy.extended.worker_devices
        self._first = cluster.rank * len(self._local)
        self.cluster = cluster
        self.replicas = strategy.num_replicas_in_sync
        if self.replicas != len(self._local) * cluster.workers:
            raise UserError("train.strategy: every worker must have the same number of GPUs.")
        self.devices = f"TensorFlow on {name_devices(self.replicas)}"
        self.devices += f", over {cluster.workers} workers" if cluster.workers > 1 else ""
        self._sum = compiled(lambda flags: strategy.reduce("sum", strategy.run(lambda: tf.identity(flags)), None))

    def scope(self) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = self._strategy.scope()
        return scope

    def stage(self, steps: Steps) -> Any:
        shares = []
        for number, device in enumerate(self._local):
            share = tf.nest.map_structure(lambda x, n=number: np.split(x, len(self._local), axis=1)[n], steps)
            with tf.device(device):
                shares.append(tf.nest.map_structure(tf.identity, share))
        return shares

    def trainer(self, model: Any, *, varying: bool) -> Train:
        _clip_after_summing(getattr(model.optimizer, "inner_optimizer", model.optimizer))
        seeds = seed_variables(model)
        self.write(model, seeds, [self._parts(seed)[0].numpy() for seed in seeds])

        def run(shares: list[Steps], start: Any, stop: Any) -> Any:
            steps = self._spread(shares)
            loop(
                lambda step: self._strategy.run(lambda mine: train_step(model, mine, step), (steps,)),
                start,
                stop,
            )
            return model.get_metrics_result()

        call = compiled(run)
        return lambda shares, start, stop: call(shares, np.int32(start), np.int32(stop))

    def read(self, model: Any, variables: list[Any]) -> list[Array]:
        """Return, on the first worker, what one device would hold: metrics summed, carried state in full."""
        carried, seeds = (set(map(id, find(model))) for find in (state_variables, seed_variables))
        values = []
        for variable in variables:
            if id(variable) in carried:
                rows = self._spread([tf.identity(part) for part in self._parts(variable)])
                values.append(self._strategy.gather(rows, axis=0).numpy())
            elif id(variable) in seeds:
                values.append(self._parts(variable)[0].numpy())
            else:
                values.append(variable.numpy())
        return values

    def write(self, model: Any, variables: list[Any], values: list[Array]) -> None:
        carried, seeds = (set(map(id, find(model))) for find in (state_variables, seed_variables))
        for variable, value in zip(variables, values, strict=True):
            if id(variable) not in carried | seeds:
                variable.assign(value)
                continue
            for replica, part in enumerate(self._parts(variable), self._first):
                if id(variable) in carried:
                    part.assign(np.split(value, self.replicas)[replica])
                else:  # or every replica would draw the same dropout mask
                    part.assign(value + np.array([replica * _SEEDS_APART, 0], value.dtype))

    def anyone(self, *flags: bool) -> list[bool]:
        if self.cluster.workers == 1:
            return list(flags)
        return [bool(total) for total in self._sum(tf.constant(flags, tf.float32)).numpy()]

    def _parts(self, variable: Any) -> tuple[Any, ...]:
        parts: tuple[Any, ...] = variable.value.values
        return parts

    def _spread(self, shares: list[Any]) -> Any:
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group % len(shares)]
        )
