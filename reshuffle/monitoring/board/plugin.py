"""The Order tab's server side. TensorBoard finds it through the package's entry point."""

from collections.abc import Callable
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from tensorboard.backend.http_util import Respond
from tensorboard.plugins.base_plugin import FrontendMetadata, TBPlugin
from werkzeug.wrappers import Request

from reshuffle.errors import UserError
from reshuffle.monitoring.board.history import PLUGIN
from reshuffle.monitoring.board.runs import Run, find_runs

_STATIC = {
    **dict.fromkeys(["tab.js", "panel.js", "strip.js", "page.js"], "text/javascript"),
    "tab.css": "text/css",
}
_RUNS_KEPT = 8


class OrderPlugin(TBPlugin):
    """Reads the events files itself, because TensorBoard's own store keeps only a sample of the epochs."""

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
        routes = {"/runs": self._runs, "/overview": self._overview, "/cells": self._cells}
        apps = {route: _json_app(answer) for route, answer in routes.items()}
        return apps | {f"/{name}": _file_app(name) for name in _STATIC}

    def _runs(self, _: Request) -> list[str]:
        """Return the runs' names, the one that was begun last first."""
        found = self._folders = find_runs(*self._places)
        return sorted(found, key=lambda name: -found[name].stat().st_mtime)

    def _overview(self, request: Request) -> dict[str, Any]:
        return self._run(request).overview(request.args.get("version", ""))

    def _cells(self, request: Request) -> dict[str, Any]:
        start, stop = (request.args.get(name, 0, type=int) for name in ("start", "stop"))
        return self._run(request).cells(request.args.get("epoch", type=int), start, stop)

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


def _file_app(name: str) -> Any:
    content = files("reshuffle.monitoring.board").joinpath(name).read_bytes()
    return Request.application(lambda request: Respond(request, content, _STATIC[name]))
