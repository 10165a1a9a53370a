import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tools import QUICK_COMPILING

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["RESHUFFLE_CACHE_DIR"] = ""  # no test writes in the home folder


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's data sets, which is not part of the project."""
    if not os.environ.get("RESHUFFLE_REAL_DATA"):
        pytest.skip("RESHUFFLE_REAL_DATA is not set")
    return Path(os.environ["RESHUFFLE_REAL_DATA"]).resolve()


class Commands:
    """Runs `reshuffle` commands, each in a process of its own. See forking.py."""

    def __init__(self, backend, cache):
        self.backend = backend
        script = Path(__file__).with_name("forking.py")
        environment = os.environ | {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"}
        # Most of a test is compiling the same steps in one process after another.
        environment |= {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        environment |= {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory='{cache}'"}
        self.server = subprocess.Popen(
            [sys.executable, script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def together(self, jobs):
        """Run jobs at once, and return the exit code and the output of each."""
        blank = {"folder": str(Path.cwd()), "env": {}, "fault": None, "devices": 0, "script": None}
        jobs = [blank | job | {"log": f"output-{number}.log"} for number, job in enumerate(jobs)]
        print(json.dumps(jobs, default=str), file=self.server.stdin, flush=True)
        codes = json.loads(self.server.stdout.readline())
        return [(code, Path(job["log"]).read_text()) for code, job in zip(codes, jobs, strict=True)]

    def __call__(self, *arguments, code=0, **job):
        [(found, output)] = self.together([{"arguments": arguments, **job}])
        assert found == code, output
        assert "Traceback" not in output, output
        return output

    def call(self, function):
        """Run a test module's function, which takes no arguments."""
        root, module = str(Path(__file__).parent.parent), function.__module__
        script = f"import sys; sys.path.insert(0, {root!r})\nimport {module}\n{module}.{function.__name__}()"
        return self(script=script, env=QUICK_COMPILING)

    def training(self, config, *overrides, run="run"):
        settings = [word for setting in (f"train.backend={self.backend}", *overrides) for word in ("--set", setting)]
        return ["train", "--config", config, "--run-dir", run, *settings]

    def train(self, config, *overrides, run="run", **job):
        return self(*self.training(config, *overrides, run=run), **job)


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    started, cache = {}, tmp_path_factory.mktemp("compiled")
    yield lambda backend: started.get(backend) or started.setdefault(backend, Commands(backend, cache))
    for commands in started.values():
        commands.server.communicate()


@pytest.fixture
def reshuffle(_servers):
    """Commands on TensorFlow."""
    return _servers("tensorflow")


@pytest.fixture(params=["tensorflow", "jax"])
def each_backend(request, _servers):
    return _servers(request.param)
