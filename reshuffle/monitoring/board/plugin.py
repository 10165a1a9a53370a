"""The Order tab's server side. TensorBoard finds it through the package's entry point."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBPlugin
from werkzeug.wrappers import Request

from reshuffle.errors import UserError
from reshuffle.monitoring.board.history import PLUGIN
from reshuffle.monitoring.board.runs import Run, find_runs
from reshuffle.plots import bundled_fonts

_HERE = Path(__file__).parent
_RUNS_KEPT = 8


class OrderPlugin(TBPlugin):
    """Reads the event files itself, because TensorBoard's own store keeps only a sample of the epochs."""

    plugin_name = PLUGIN

    def __init__(self, context: Any) -> None:
        self._places = context.logdir or "", getattr(context.flags, "logdir_spec", "") or ""
        self._folders: dict[str, Path] = {}
        self._open = lru_cache(maxsize=_RUNS_KEPT)(Run)

    def is_active(self) -> bool:
        """TensorBoard shows the tab by itself once it has read a summary that carries the plugin's name."""
        return False

    def frontend_metadata(self) -> Any:
        return FrontendMetadata(es_module_path="/tab.js", tab_name="Order", disable_reload=True)

    def get_plugin_apps(self) -> dict[str, Any]:
        routes = {"/runs": self._runs, "/overview": self._overview, "/cells": self._cells, "/data": self._data}
        apps = {route: _json_app(answer) for route, answer in routes.items()}
        apps |= {f"/{path.name}": _file_app(path, "text/javascript") for path in _HERE.glob("*.js")}
        apps["/tab.css"] = _file_app(_HERE / "tab.css", "text/css")
        return apps | {"/japanese.ttf": _file_app(Path(bundled_fonts()[1]), "font/ttf")}

    def _runs(self, _: Request) -> list[str]:
        """Return the runs' names, the one that was begun last first."""
        found = self._folders = find_runs(*self._places)
        return sorted(found, key=lambda name: -found[name].stat().st_mtime)

    def _overview(self, request: Request) -> dict[str, Any]:
        return self._run(request).overview(request.args.get("version", ""))

    def _cells(self, request: Request) -> dict[str, Any]:
        start, stop = (request.args.get(name, 0, type=int) for name in ("start", "stop"))
        epoch, code = (request.args.get(name, type=int) for name in ("epoch", "code"))
        return self._run(request).cells(epoch, start, stop, code)

    def _data(self, request: Request) -> dict[str, Any]:
        self._run(request).check_data()
        return {}

    def _run(self, request: Request) -> Run:
        name = request.args.get("run", "")
        if name not in self._folders:
            self._folders = find_runs(*self._places)
        if (folder := self._folders.get(name)) is None:
            raise UserError(f'There is no run "{name}".')
        return self._open(folder)


def _json_app(answer: Callable[[Request], Any]) -> Any:
    def respond(request: Request) -> Any:
        try:
            return Respond(request, answer(request), "application/json")
        except (UserError, OSError) as error:
            return Respond(request, {"error": str(error)}, "application/json", code=400)

    return Request.application(respond)


def _file_app(path: Path, content_type: str) -> Any:
    return Request.application(lambda request: Respond(request, path.read_bytes(), content_type))
