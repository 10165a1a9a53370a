"""Loads Keras once, then runs each command in a fork: real processes, without the seconds of importing.

Reads a JSON list of jobs a line, runs them at once, and answers with their exit codes.
"""

import json
import os
import signal
import sys

if os.environ["KERAS_BACKEND"] == "jax":
    sys.modules["tensorflow"] = None  # every JAX test thus shows that TensorFlow is not needed

import keras  # noqa: F401
import numpy as np

from reshuffle import cli
from reshuffle.training import learner, loop  # noqa: F401


def on_call(owner, name, number, act):
    """Make call `number` of a function, from 1, go through `act` first."""
    real, calls = getattr(owner, name), []

    def wrapper(*arguments, **keywords):
        calls.append(None)
        if len(calls) == number:
            act(*arguments)
        return real(*arguments, **keywords)

    setattr(owner, name, wrapper)


def die_while_writing(path):
    path.write_bytes(b"PK half a checkpoint")
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk(path):
    path.write_bytes(b"PK half a checkpoint")
    raise OSError(28, "No space left on device")


def run(job):
    os.chdir(job["folder"])
    os.environ.update(job["env"])
    output = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.alarm(240)
    if job["devices"] and os.environ["KERAS_BACKEND"] == "jax":
        os.environ["JAX_NUM_CPU_DEVICES"] = str(job["devices"])  # too late for JAX, but the command looks at it
        sys.modules["jax"].config.update("jax_num_cpu_devices", job["devices"])
    elif job["devices"]:
        import tensorflow as tf

        virtual = [tf.config.LogicalDeviceConfiguration()] * job["devices"]
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], virtual)
    fault, number = job["fault"] or (None, 0)
    if fault in ("SIGKILL", "SIGTERM", "SIGINT"):
        on_call(learner.Learner, "train", number, lambda *_: os.kill(os.getpid(), getattr(signal, fault)))
    elif fault:
        on_call(np, "savez", number, {"kill in save": die_while_writing, "full disk": fill_the_disk}[fault])
    if job["script"]:
        exec(job["script"], {})
        sys.exit(0)
    cli.main(job["arguments"])


def start(job):
    if child := os.fork():
        return child
    code = 1
    try:
        run(job)
    except SystemExit as leaving:
        code = leaving.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    sys.stdout.flush()
    os._exit(code)


for line in sys.stdin:
    children, codes = [start(job) for job in json.loads(line)], {}
    while len(codes) < len(children):
        child, status = os.wait()
        codes[child] = os.waitstatus_to_exitcode(status)
        if codes[child] == -signal.SIGKILL:  # as a cluster's scheduler would
            for other in set(children) - set(codes):
                os.kill(other, signal.SIGKILL)
    print(json.dumps([codes[child] for child in children]), flush=True)
