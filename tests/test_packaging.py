import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.test_structure import imports
from tests.tools import ROOT, metrics


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def checkout(tmp_path):
    """A repository of the project's files as they are now."""
    folder = tmp_path / "源 code"
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout.split(
        "\0"
    )[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        call("git", *command, cwd=folder)
    return folder


def isolated(site):
    """Return a Python that has the dependencies and `site`, but not the editable install."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    return lambda *arguments, **options: call(sys.executable, "-S", *arguments, env=environment, **options)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_writes_a_template_that_trains_without_noise(checkout, tmp_path, source, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    pip, target = [sys.executable, "-m", "pip"], f"git+{checkout.as_uri()}"
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--no-build-isolation", checkout)
        [target] = Path().glob("*.whl")
        tracked = call("git", "ls-files", "reshuffle", "data", "models", "configs", cwd=checkout).stdout.split()
        wanted = {
            "reshuffle/" + name.removeprefix("reshuffle/") for name in tracked if not (checkout / name).is_symlink()
        }
        wanted ^= {"reshuffle/job/__init__.py", "reshuffle/job/train.py"}
        assert {name for name in zipfile.ZipFile(target).namelist() if ".dist-info" not in name} == wanted
    call(*pip, "install", "--no-deps", "--no-build-isolation", "--target", "site", target)
    shutil.rmtree(checkout)
    python, project = isolated(tmp_path / "site"), tmp_path / "我的 project"
    python("site/bin/reshuffle", "init", project)
    assert (project / "train.py").read_text() == (ROOT / "train.py").read_text()
    config = "configs/penguins.yaml" if source == "wheel" else "configs/own_model.yaml"
    assert python("train.py", "--config", config, "--run-dir", "run", cwd=project).stderr == ""
    assert metrics(project / "run")["validation"]["accuracy"] > 0.95


def test_a_checkout_without_symlinks_works(checkout, tmp_path):
    for name in ("data", "models", "configs"):
        (checkout / "reshuffle" / name).unlink()
        (checkout / "reshuffle" / name).write_text(f"../{name}")
    python = isolated(checkout)
    python("-m", "reshuffle", "init", "new")
    assert "275 examples" in python("-m", "reshuffle", "prepare", "--config", "new/configs/penguins.yaml").stdout


def test_init_overwrites_nothing(reshuffle):
    Path("model.py").write_text("mine")
    assert "nothing was written: model.py" in reshuffle("init", ".", code=2)
    assert Path("model.py").read_text() == "mine"
    assert not Path("configs").exists()


def test_every_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [wanted for name, wanted in project["optional-dependencies"].items() if name not in ("test", "benchmarks")]
    declared = {canonicalize_name(Requirement(line).name) for line in chain(project["dependencies"], *extras)}
    modules = {name.partition(".")[0] for name in imports(ROOT / "reshuffle", ROOT / "data", ROOT / "models")}
    owners = packages_distributions()
    outside = modules - sys.stdlib_module_names - {"reshuffle"}
    assert "werkzeug" in outside
    assert not [name for name in outside if declared.isdisjoint(map(canonicalize_name, owners.get(name, [name])))]
