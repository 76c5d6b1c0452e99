"""Posts events to `HERY_NOTIFY_URL`."""

import json
import logging
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import IO, Any

from tenacity import Retrying, stop_after_attempt, wait_exponential

from hery_pipelines.settings import MEGABYTE, load_settings

ATTEMPTS = 3
TIMEOUT_SECONDS = 5
"""How long the endpoint may send nothing."""
ATTEMPT_SECONDS = 15
"""The limit for a whole attempt, plus a second per megabyte. An endpoint that trickles bytes never times out."""

log = logging.getLogger("hery_pipelines")


def post_event(
    event: Mapping[str, Any], errors: Iterable[Mapping[str, Any]] | None = None, attempts: int = ATTEMPTS
) -> bool:
    """Posts the event, with `errors` streamed into it. If delivery fails, logs that and returns False."""
    url = load_settings().notify_url
    if url is None:
        return True
    import requests  # Slow to import, and most runs have no webhook.

    def post(body: IO[bytes]) -> None:
        body.seek(0)
        headers = {"Content-Type": "application/json"}
        # A redirect would turn the POST into a GET, and the event would be lost behind a 200.
        with requests.post(
            url.get_secret_value(), body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            if response.status_code >= 300:
                raise requests.HTTPError(response=response)

    try:
        with tempfile.TemporaryFile() as body:
            _write(body, event, errors)
            retrying = Retrying(stop=stop_after_attempt(attempts), wait=wait_exponential(multiplier=0.5), reraise=True)
            _run_with_timeout(attempts * (ATTEMPT_SECONDS + body.tell() / MEGABYTE), lambda: retrying(post, body))
    except (OSError, ValueError) as error:
        # The library's message quotes the URL, which may hold a token.
        response = getattr(error, "response", None)
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        log.warning("%s could not be delivered to HERY_NOTIFY_URL: %s.", event["event"], cause)
        return False
    return True


def _run_with_timeout(seconds: float, work: Callable[[], object]) -> None:
    """Runs `work` with a time limit. After a `TimeoutError` it goes on in a daemon thread."""
    result: Future[object] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="hery-notify", daemon=True).start()
    result.result(seconds)


def _write(body: IO[bytes], event: Mapping[str, Any], errors: Iterable[Mapping[str, Any]] | None) -> None:
    if errors is None:
        body.write(json.dumps(event).encode())
        return
    body.write(json.dumps(event).removesuffix("}").encode() + b', "errors": [')
    for number, error in enumerate(errors):
        body.write((b", " if number else b"") + json.dumps(error).encode())
    body.write(b"]}")
