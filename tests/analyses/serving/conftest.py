import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import openai
import pytest
import uvicorn

from analyses.live import live_source
from analyses.serving.access import listening_socket
from analyses.serving.app import create_app
from analyses.serving.models import Models, offered_policies
from interp.progress import Progress


@contextmanager
def _serving(path, queue=64, key="", **options):
    source, logged = live_source(path, Progress(), options), []
    app = create_app(Models(source, offered_policies(source)), queue, key, logged.append)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with listening_socket("127.0.0.1", 0, key) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        with openai.OpenAI(base_url=url, api_key=key or "none", max_retries=0) as client:
            yield SimpleNamespace(url=url, client=client, source=source, logged=logged)
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    return wait
