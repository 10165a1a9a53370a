"""The steps of training, which train.py takes in turn."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Any, Self

from reshuffle.config import Config
from reshuffle.data.module import DataModule
from reshuffle.errors import Diverged
from reshuffle.models.config import BUILT_IN
from reshuffle.models.registry import copy_weights
from reshuffle.training.backends import Engine
from reshuffle.training.best_model import load_weights, warn_unless_loadable
from reshuffle.training.callbacks import Callbacks
from reshuffle.training.checkpoints import CHECKPOINT_VERSION, Checkpoint, Checkpoints, Progress
from reshuffle.training.learner import Learner
from reshuffle.training.listener import Epoch, Listener, Scores
from reshuffle.training.migration import migrate_checkpoint
from reshuffle.training.model_file import ModelRecord, probe
from reshuffle.training.results import Results
from reshuffle.training.run_folder import RunFolder
from reshuffle.training.scoring import Scorer
from reshuffle.training.signals import Interrupted, deferring_signals

CHECKPOINT_SECONDS = 30
_CHECKPOINT_SHARE = 0.02  # of the time, at most, however large the model


class Training:
    """One process's part in a run, as a context manager. Every worker takes every step; only the first writes."""

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        data: DataModule,
        engine: Engine,
        learner: Learner,
        listeners: Sequence[Listener] = (),
        callbacks: Sequence[Any] = (),
    ) -> None:
        self._folder, self._config, self._data, self._engine, self._learner = folder, config, data, engine, learner
        self._writes = engine.cluster.rank == 0
        self._listeners = listeners if self._writes else ()
        self._scorer = Scorer(engine, data.spec, config.model, data.preprocessing, config.seed)
        self._steps = data.order("train").steps
        self._callbacks = Callbacks(config.train, callbacks, learner.model, self._steps, writes=self._writes)
        learner.objective.tell_directions(self._callbacks.hooks.callbacks)
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._results: Results | None = None
        self._next_checkpoint = perf_counter() + CHECKPOINT_SECONDS
        self.progress = Progress()

    def __enter__(self) -> Self:
        """Take up the last checkpoint, if there is one, and put off Ctrl-C until the next is saved."""
        saved = self._checkpoints.load() or Checkpoint(Progress(), {})
        self.progress, groups = saved.progress, saved.groups
        if saved.version < CHECKPOINT_VERSION:
            groups = migrate_checkpoint(groups, self._learner.version_1_names())
        if not groups and self._config.train.init_from:
            load_weights(self._scorer.model, RunFolder(self._config.train.init_from), "train.init_from: ")
            copy_weights(self._scorer.model, self._learner.model)
        self._folder.begin(self._config, self._data, writes=self._writes)
        if groups:
            self._learner.restore(groups["variables"])
        if self._writes:
            self._results = Results(self._folder, self._data, self.progress.epoch, groups.get("results", {}))
        logged = len(self._results.metrics["epochs"]) if self._results else 0
        with ExitStack() as stack:
            self._stop = stack.enter_context(deferring_signals())
            for listener in self._listeners:
                stack.callback(listener.close)
                listener.start(groups.get(type(listener).__name__, {}))
            stack.callback(self._callbacks.close)
            self._callbacks.start(groups.get("callbacks", {}), range(self.progress.epoch, logged), resumed=bool(groups))
            if not groups and self._config.train.init_from:
                self._checkpoint()  # from here on, the other run is not needed
            self._stack = stack.pop_all()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stack.close()
        if self._stop.signal and not failure:  # it came after the last step, but a loop of runs must still end
            raise Interrupted(self._stop.signal, "the end of training")

    @property
    def finished(self) -> bool:
        return self.progress.epoch >= self._config.train.epochs or self.progress.stopped

    def train_epoch(self) -> Scores:
        """Take what is left of this epoch's steps, or as many as the callbacks allow, and return its scores."""
        order, hooks = self._data.order("train", self.progress.epoch), self._callbacks.hooks
        for listener in self._listeners:
            listener.start_epoch(order)
        if not self.progress.step:
            self._learner.reset_scores()
            hooks.on_epoch_begin(self.progress.epoch)
        every = self._config.train.checkpoint_every
        began = perf_counter() - self.progress.seconds
        for batches, staged in self._learner.chunks(order, self.progress.epoch, self.progress.step):
            done, steps = 0, len(batches.slots)
            while done < steps:
                taken = self.progress.steps_taken
                count = min(steps - done, every - taken % every if every else steps)
                count = 1 if self._callbacks.watches_steps else count
                hooks.on_train_batch_begin(self.progress.step)
                scores = self._learner.train(staged, done, done + count)
                self._refuse_nan(scores, f"by step {self.progress.step + count - 1}")
                step, seconds = batches.first_step + done + count, perf_counter() - began
                self._update(step=step, steps_taken=taken + count, scores=scores, seconds=seconds)
                for listener in self._listeners:
                    listener.add_steps(batches.part(done, done + count), self.progress)
                hooks.on_train_batch_end(step - 1, scores)
                done += count

                due = (taken + count) % every == 0 if every else perf_counter() > self._next_checkpoint
                due, signalled, stopped = self._engine.anyone(due, bool(self._stop.signal), self._callbacks.stopping)
                if stopped:
                    self._update(stopped=True)
                    return scores
                if due or signalled:
                    self._checkpoint()
                if signalled:
                    raise Interrupted(self._stop.signal, f"epoch {self.progress.epoch}, step {step}")
        return self.progress.scores

    def validate(self) -> Scores | None:
        """Return the scores of the weights as they are now on the validation split, if there is one."""
        if "validation" not in self._data.splits:
            return None
        self._learner.copy_weights_to(self._scorer.model)
        outputs = self._scorer.outputs(self._data.splits["validation"])
        scores = self._callbacks.validating(outputs, lambda some: self._scorer.scores(some, self._learner.objective))
        self._refuse_nan(scores, "in validation")
        return scores

    def end_epoch(self, validation: Scores | None) -> None:
        """Record the epoch, keep its model if it is the best, and lower the rate or stop if it is time to."""
        progress, learner, model = self.progress, self._learner, self._scorer.model
        whole = progress.step == self._data.order("train", progress.epoch).steps if progress.stopped else True
        epoch = Epoch(progress.epoch, progress.scores, validation, learner.learning_rate, progress.seconds, whole)
        for listener in self._listeners:
            listener.end_epoch(epoch)
        if validation is None:
            learner.copy_weights_to(model)
        if self._results:
            self._results.add_epoch(epoch)
            if self._results.is_best(epoch, learner.objective.monitored):
                outputs = None if self._config.model.name in BUILT_IN else probe(model, self._data.spec)
                self._results.keep(model, ModelRecord(epoch.number, validation, outputs))
            self._results.write(weights_digest=learner.weights_digest())
        logs = progress.scores | {f"val_{name}": score for name, score in (validation or {}).items()}
        self._callbacks.hooks.on_epoch_end(progress.epoch, logs)
        self._react(learner.objective.monitored(validation or progress.scores))
        self._update(epoch=progress.epoch + 1, step=0, seconds=0, scores={}, last_logs=logs)

    def test(self, *, score: bool = True) -> None:
        """End training with a checkpoint, and `score` the best model on the test split, if there is one."""
        self._checkpoint()
        digest = self._learner.weights_digest()
        self._callbacks.hooks.on_train_end(self.progress.last_logs)
        examples = self._data.splits.get("test") if score else None
        if not self._results:
            if examples:
                deque(self._scorer.outputs(examples), maxlen=0)  # this worker's share, for the first to score
            return
        if examples:
            load_weights(self._scorer.model, self._folder)
            outputs = self._scorer.outputs(examples)
            thresholds = self._folder.thresholds(self._data.spec)
            self._results.write_test(self._scorer.scores(outputs, self._learner.objective, thresholds))
        self._results.write(weights_digest=digest)
        warn_unless_loadable(self._folder, self._data.spec)

    def _react(self, monitored: float) -> None:
        """Lower the learning rate or stop, if the run has gone long enough with no new best."""
        train, progress, model = self._config.train, self.progress, self._learner.model
        if progress.best is None or monitored < progress.best:
            self._update(best=monitored, since_best=0, since_decay=0)
        else:
            self._update(since_best=progress.since_best + 1, since_decay=progress.since_decay + 1)
        if train.schedule.name == "plateau" and self.progress.since_decay >= train.schedule.patience:
            rate = self._learner.learning_rate * train.schedule.factor
            model.optimizer.learning_rate = max(rate, train.schedule.floor)
            self._update(since_decay=0)
        stopping = self._callbacks.stopping or self.progress.since_best >= (train.patience or math.inf)
        self._update(stopped=self._engine.anyone(stopping, False, False)[0])

    def _checkpoint(self) -> None:
        began = perf_counter()
        groups = {"variables": self._learner.state()}  # on every worker, since each holds some rows' RNN state
        if self._results:
            groups |= {"callbacks": self._callbacks.state(), "results": self._results.state()}
            groups |= {type(listener).__name__: listener.state() for listener in self._listeners}
            self._checkpoints.save(self.progress, groups)
        now = perf_counter()
        self._next_checkpoint = now + max(CHECKPOINT_SECONDS, (now - began) / _CHECKPOINT_SHARE)

    def _refuse_nan(self, scores: Scores, when: str) -> None:
        if not math.isfinite(scores["loss"]):
            raise Diverged(
                f"The loss became {scores['loss']} (NaN or infinite) in epoch {self.progress.epoch}, {when}. Lower "
                f"train.learning_rate, which is {self._config.train.learning_rate:g}, or set train.clip_norm."
            )

    def _update(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)
