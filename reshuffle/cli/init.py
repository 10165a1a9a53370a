"""`reshuffle init`."""

import shlex
from importlib import import_module
from pathlib import Path

from reshuffle.errors import UserError, listed
from reshuffle.terminal import print_line


def init(folder: Path) -> None:
    """Write the template into `folder`. If any of its files is there already, write nothing."""
    configs, template = _home("configs"), _home("template")
    sources = {Path("configs", path.relative_to(configs)): path for path in configs.rglob("*.*")}
    sources |= {
        Path("train.py"): _home("job") / "train.py",
        Path("model.py"): template / "model.py",
        Path("configs/own_model.yaml"): template / "own_model.yaml",
    }
    files = {
        folder / name: path.read_bytes()
        for name, path in sources.items()
        if path.name != "__init__.py" and path.suffix != ".pyc"
    }
    if taken := [path for path in files if path.exists() or path.is_symlink()]:
        raise UserError(f"Already there, so nothing was written: {listed(taken, 3)}. Choose a new folder.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    print_line(f"Wrote a template to {folder}. Try it:")
    print_line(f"  cd {shlex.quote(str(folder))} && python train.py --config configs/penguins.yaml")


def _home(package: str) -> Path:
    return Path(next(iter(import_module(f"reshuffle.{package}").__path__)))
