import base64
import io
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from utils.show import dashboard
from utils.show.dashboard import Dashboard

NAMES = ["<script>", "$x$", "=1+1", "猫"]
LOSSES = {"rpn_loc_loss": 0.1, "rpn_cls_loss": 0.2, "roi_loc_loss": 0.3, "roi_cls_loss": 0.4}
# `python -m visdom.server` would first download its page's scripts, which the HTTP interface does not need.
SERVE = "from visdom.server.run_server import main; main(lambda port: print(port, flush=True))"


def loss_record(step, total=1.0):
    return {"step": step, "epoch": 0, "seconds": 1.0, "lr": 1e-3, **LOSSES, "total_loss": total}


def use_everything(board):
    board.log(loss_record(80, total=0.5))
    board.log(loss_record(120, total=float("nan")))
    board.log({"step": 120, "epoch": 1, "split": "val", "map": 0.25})
    board.show_images(Image.new("RGB", (1600, 400), "white"), Image.new("RGB", (1600, 400), "black"))
    board.show_confusion(np.array([[3, 1], [0, 0]]), np.eye(5))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_windows(port, env):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST", "/win_data", json.dumps({"eid": env, "win": None}))
        return json.load(connection.getresponse())


def assert_gives_up_in_one_line(board, capsys):
    use_everything(board)
    wait_until(lambda: not board.live)
    use_everything(board)
    board.close()
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), err.count("visdom server")) == ("", 1, 1)


@pytest.fixture
def unserved():
    """A loopback socket that holds a port, and refuses connections until it is told to listen."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder


@pytest.fixture
def visdom_server(tmp_path, unserved):
    flags = ["-bind_local", "-port", str(unserved.getsockname()[1]), "-env_path", str(tmp_path)]
    unserved.close()
    with subprocess.Popen([sys.executable, "-c", SERVE, *flags], stdout=subprocess.PIPE) as process:
        try:
            yield process, int(process.stdout.readline())
        finally:
            process.kill()


def test_a_real_server_holds_every_plot(visdom_server, monkeypatch, capsys):
    _, port = visdom_server
    monkeypatch.setattr(dashboard, "CLOSE_SECONDS", 30)
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        board = Dashboard("my run", port, NAMES, history=[loss_record(40)])
        use_everything(board)
        board.close()
    assert capsys.readouterr() == ("", "")

    windows = {name: window["content"] for name, window in read_windows(port, "my run").items()}
    (total,) = windows["Total loss"]["data"]
    assert (total["x"], total["y"]) == ([40, 80, 120], [1.0, 0.5, None])
    assert {line["name"]: line["y"][0] for line in windows["The four losses"]["data"]} == LOSSES
    assert windows["Learning rate"]["data"][0]["y"] == [1e-3] * 3
    assert [(line["name"], line["y"]) for line in windows["mAP % (11-point)"]["data"]] == [("val", [25])]
    for name, colour in (("Ground truth", (255, 255, 255)), ("Predictions", (0, 0, 0))):
        picture = Image.open(io.BytesIO(base64.b64decode(windows[name]["src"].split(",")[1])))
        assert (picture.size, picture.getpixel((0, 0))) == ((560, 140), colour)
    (rpn,) = windows["RPN confusion"]["data"]
    assert (rpn["text"], rpn["z"]) == ([[3, 1], [0, 0]], [[0.75, 0.25], [0, 0]])
    (head,) = windows["Head confusion"]["data"]
    assert head["x"] == head["y"] == ["(background)", "&lt;script&gt;", "&#36;x&#36;", "=1+1", "猫"]


def test_a_server_that_dies(visdom_server, capsys):
    process, port = visdom_server
    board = Dashboard("main", port, NAMES)
    wait_until(lambda: len(read_windows(port, "main")) == 4)
    assert board.live
    process.kill()
    process.wait()
    assert_gives_up_in_one_line(board, capsys)


def test_no_server(unserved, capsys):
    assert_gives_up_in_one_line(Dashboard("run", unserved.getsockname()[1], NAMES), capsys)


def test_a_server_that_hangs(unserved, monkeypatch, capsys):
    monkeypatch.setattr(dashboard, "REPLY_SECONDS", 0.05)
    unserved.listen()
    assert_gives_up_in_one_line(Dashboard("run", unserved.getsockname()[1], NAMES), capsys)


def test_no_call_waits_for_a_reply(unserved, monkeypatch, capsys):
    monkeypatch.setattr(dashboard, "REPLY_SECONDS", None)
    monkeypatch.setattr(dashboard, "CLOSE_SECONDS", 0.05)
    unserved.listen()
    board = Dashboard("run", unserved.getsockname()[1], NAMES)
    for _ in range(5):
        use_everything(board)
    assert board.live
    board.close()
    assert_gives_up_in_one_line(board, capsys)


def test_another_kind_of_server(capsys):
    class Welcoming(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nwelcome")

    with HTTPServer(("127.0.0.1", 0), Welcoming) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        board = Dashboard("run", server.server_port, NAMES)
        wait_until(lambda: not board.live)
    board.close()
    assert "unexpected reply" in capsys.readouterr().err


def test_no_word_where_no_server_was_expected(unserved, capsys):
    board = Dashboard("run", unserved.getsockname()[1], NAMES, expected=False)
    wait_until(lambda: not board.live)
    board.close()
    assert capsys.readouterr() == ("", "")
