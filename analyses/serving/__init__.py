"""An OpenAI-compatible server for a watched or steered model."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.endpoint import key_in
from interp.errors import ForelensError

try:
    import uvicorn

    from analyses.serving.app import create_app
except ImportError as error:
    if error.name not in ("uvicorn", "fastapi"):
        raise
    raise ForelensError("serve needs FastAPI: install forelens with the extra [serve].") from None

from analyses.live import live_source
from analyses.serving.access import KEY_VARIABLE, listening_socket
from analyses.serving.models import Models, offered_policies
from interp.arguments import checked
from interp.progress import Progress, default_progress

_SECONDS_TO_FINISH = 2  # that requests are given after Ctrl-C


@checked
def serve(
    path: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    queue: int = 256,
    candidates: int | None = None,
    select_answer: bool = True,
    vector: str | Path | None = None,
    multiplier: float | None = None,
    progress: Progress | None = None,
    on_ready: Callable[[str, list[str]], None] = lambda url, models: None,
    **hardware: Any,
) -> None:
    """Serves a run folder or a probe's file until it is interrupted."""
    if queue < 1:
        raise ForelensError(f"The queue needs room for at least one response, not {queue}.")
    key, progress = key_in(KEY_VARIABLE), progress or default_progress()
    with listening_socket(host, port, key) as listener:  # first, since a model takes long to load
        source = live_source(path, progress, hardware)
        policies = offered_policies(source, candidates, select_answer, vector, multiplier)
        app = create_app(Models(source, policies), queue, key, progress.note)
        address, port = listener.getsockname()[:2]
        on_ready(f"http://{f'[{address}]' if ':' in address else address}:{port}/v1", [*policies])
        quiet: dict[str, Any] = {"log_level": "error", "server_header": False}
        config = uvicorn.Config(app, timeout_graceful_shutdown=_SECONDS_TO_FINISH, **quiet)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
