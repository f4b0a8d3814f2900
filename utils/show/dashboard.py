"""Live plots on a visdom server, sent from a thread so that training never waits for them.

Windows go straight to the server's HTTP interface: visdom's own client has no read timeout, and follows proxy
settings.
"""

import html
import json
import math
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from typing import Any

import numpy as np
from PIL import Image

from .drawing import data_url, fit
from .history import LEARNING_RATE, MAP, History, Record
from .loggers import Logger
from .text import BACKGROUND, printable

Window = dict[str, Any]

HOST = "127.0.0.1"
REPLY_SECONDS = 10.0
CLOSE_SECONDS = 1.5
PAUSE_SECONDS = 1.0  # between rounds of sending, which compete with training for the interpreter
PANE = {"width": 560, "height": 420}  # two to a row, so that ground truth lies beside predictions
MOST_NUMBERED_ROWS = 8  # a larger confusion matrix shows its counts on hover only


class Dashboard(Logger):
    """A run's windows in the visdom environment `env`. After one failure it does nothing more.

    It says so only if a server was `expected` or has answered: most runs have none, and want none.
    """

    def __init__(
        self, env: str, port: int, class_names: Sequence[str], history: Iterable[Record] = (), expected: bool = True
    ) -> None:
        self._env, self._port, self._class_names, self._expected = env, port, class_names, expected
        self._history = History(history)
        self._live = True
        self._lock = threading.Lock()
        self._closing = threading.Event()
        # Only the newest state of each window waits, so a slow server costs no memory.
        self._waiting: dict[str, Callable[[], Window]] = {}
        self._redraw(self._history.charts)
        self._sender = threading.Thread(target=self._send_until_closed, name="dashboard", daemon=True)
        self._sender.start()

    @property
    def live(self) -> bool:
        """Whether what is shown may still reach a server, and so is worth computing."""
        return self._live

    def log(self, record: Record) -> None:
        """Extend the curves by a record of `metrics.jsonl`."""
        with self._lock:
            changed = self._history.add(record)
        self._redraw(changed)

    def show_images(self, truth: Image.Image, predicted: Image.Image) -> None:
        self._show("Ground truth", partial(_picture, truth))
        self._show("Predictions", partial(_picture, predicted))

    def show_confusion(self, rpn: np.ndarray, head: np.ndarray) -> None:
        self._show("RPN confusion", partial(_confusion, np.array(rpn), ["object"]))
        self._show("Head confusion", partial(_confusion, np.array(head), self._class_names))

    def close(self) -> None:
        """Send what is waiting, if the server takes it promptly."""
        self._closing.set()
        self._sender.join(CLOSE_SECONDS)
        self._give_up("no reply")

    def _redraw(self, titles: Iterable[str]) -> None:
        for title in titles:
            self._show(title, partial(self._chart, title))

    def _show(self, title: str, build: Callable[[], Window]) -> None:
        with self._lock:
            if self._live:
                self._waiting[title] = build

    def _send_until_closed(self) -> None:
        try:
            while self._live:
                with self._lock:
                    waiting, self._waiting = self._waiting, {}
                    if self._closing.is_set() and not waiting:
                        self._live = False
                for title, build in waiting.items():
                    self._post(title, build())
                self._closing.wait(PAUSE_SECONDS)
        except Exception as error:  # whatever goes wrong with a plot, training goes on
            self._give_up(getattr(error, "strerror", None) or str(error))

    def _post(self, title: str, window: Window) -> None:
        body = json.dumps({**window, "eid": self._env, "win": title, "opts": {"title": title, **PANE}})
        with closing(HTTPConnection(HOST, self._port, timeout=REPLY_SECONDS)) as connection:
            connection.request("POST", "/events", body.encode())
            reply = connection.getresponse()
            self._expected = True
            if reply.read(len(title) + 1) != title.encode():  # visdom answers with the window's name
                raise HTTPException(f"unexpected reply with status {reply.status}")

    def _give_up(self, reason: str) -> None:
        with self._lock:
            was_live, self._live, self._waiting = self._live, False, {}
        if was_live and self._expected:
            message = f"No live plots: no working visdom server on port {self._port} ({printable(reason)})."
            print(f"{message} To have them, start `python -m visdom.server -bind_local` first.", file=sys.stderr)

    def _chart(self, title: str) -> Window:
        with self._lock:
            lines = [(name, line.steps[:], line.values[:]) for name, line in self._history.charts[title].items()]
        traces = [
            {
                "type": "scatter",
                "mode": "lines+markers" if title == MAP or len(steps) == 1 else "lines",
                "name": _plain(name),
                "x": steps,
                "y": [value if math.isfinite(value) else None for value in values],
            }
            for name, steps, values in lines
        ]
        layout = {
            "xaxis": {"title": {"text": "step"}},
            "yaxis": {"rangemode": "tozero", "tickformat": ".1e" if title == LEARNING_RATE else ""},
            "showlegend": title == MAP or len(traces) > 1,
            "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "font": {"size": 10}},
            "margin": {"l": 60, "r": 20, "t": 30, "b": 60},
        }
        return {"data": traces or [{"type": "scatter", "x": [], "y": []}], "layout": layout}


def _picture(picture: Image.Image) -> Window:
    return {"data": [{"type": "image", "content": {"src": data_url(fit(picture, PANE["width"])), "caption": None}}]}


def _confusion(counts: np.ndarray, class_names: Sequence[str]) -> Window:
    names = [_plain(name) for name in (BACKGROUND, *class_names)]
    heatmap = {
        "type": "heatmap",
        "x": names,
        "y": names,
        # Shares of each row: in plain counts, background would drown the classes.
        "z": (counts / counts.sum(1, keepdims=True).clip(min=1)).round(3).tolist(),
        "zmin": 0,
        "zmax": 1,
        "text": counts.astype(int).tolist(),
        "texttemplate": "%{text}" if len(names) <= MOST_NUMBERED_ROWS else "",
        "hovertemplate": "%{y} taken for %{x}: %{text} (%{z:.0%})<extra></extra>",
        "colorscale": [[0, "#f7fbff"], [1, "#08519c"]],
        "colorbar": {"tickformat": ".0%", "thickness": 10},
    }
    axis = {"type": "category", "automargin": True, "tickfont": {"size": 9}}
    layout = {
        "xaxis": {**axis, "title": {"text": "predicted"}},
        "yaxis": {**axis, "title": {"text": "true"}, "autorange": "reversed"},
        "margin": {"l": 10, "r": 10, "t": 20, "b": 10},
    }
    return {"data": [heatmap], "layout": layout}


def _plain(name: str) -> str:
    """Plotly reads tags, entities and TeX between dollar signs in every label."""
    return html.escape(printable(name), quote=False).replace("$", "&#36;")
