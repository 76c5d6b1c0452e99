"""Posts events to `HERY_NOTIFY_URL`, as Standard Webhooks specifies."""

import base64
import hashlib
import hmac
import json
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import timedelta
from typing import IO, Any

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from hery_pipelines.settings import MEGABYTE, load_settings
from hery_pipelines.storage.atomic import blocks_of

ATTEMPTS = 3
TIMEOUT_SECONDS = 5
"""How long the endpoint may send nothing."""
ATTEMPT_SECONDS = 15
"""The limit for a whole attempt, plus a second per megabyte. An endpoint that trickles bytes never times out."""
PAUSES = (5, 30, 120, 300, 900, 1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 12 * 3600, 20 * 3600, 24 * 3600)
"""The seconds before each later delivery, which add up to three days."""
log = logging.getLogger("hery_pipelines")


def event_id(*parts: object) -> str:
    """Returns an event's id, from what tells it from every other event."""
    return "msg_" + hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:32]


def pause_after(failures: int) -> timedelta | None:
    """Returns how long to wait after so many failed deliveries, or None if it is time to give up."""
    if failures > len(PAUSES):
        log.error("An event has failed to reach HERY_NOTIFY_URL for three days, and is given up.")
        return None
    return timedelta(seconds=PAUSES[failures - 1])


def post_event(
    message_id: str,
    event: Mapping[str, Any],
    errors: Iterable[Mapping[str, Any]] | None = None,
    attempts: int = ATTEMPTS,
) -> bool:
    """Posts the event, with `errors` streamed into it. If delivery fails, logs that and returns False."""
    url = load_settings().notify_url
    if url is None:
        return True
    import requests  # Slow to import, and most runs have no webhook.

    def post(body: IO[bytes]) -> None:
        headers = _headers(message_id, body)
        body.seek(0)
        # A redirect would turn the POST into a GET, and the event would be lost behind a 200.
        with requests.post(
            url.get_secret_value(), body, headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            if response.status_code >= 300:
                raise requests.HTTPError(response=response)

    def is_transient(error: BaseException) -> bool:
        response = getattr(error, "response", None)
        return not isinstance(error, requests.Timeout) and (response is None or response.status_code >= 500)

    try:
        with tempfile.TemporaryFile() as body:
            _write(body, event, errors)
            retrying = Retrying(
                retry=retry_if_exception(is_transient),
                stop=stop_after_attempt(attempts),
                wait=wait_exponential(multiplier=0.5),
                reraise=True,
            )
            _run_with_timeout(ATTEMPT_SECONDS + attempts * body.tell() / MEGABYTE, lambda: retrying(post, body))
    except (OSError, ValueError) as error:
        # The library's message quotes the URL, which may hold a token.
        response = getattr(error, "response", None)
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        log.warning("%s could not be delivered to HERY_NOTIFY_URL: %s.", event["event"], cause)
        return False
    return True


def _headers(message_id: str, body: IO[bytes]) -> dict[str, str]:
    timestamp = str(int(time.time()))
    headers = {"Content-Type": "application/json", "webhook-id": message_id, "webhook-timestamp": timestamp}
    if key := load_settings().notify_key:
        signature = hmac.new(key.get_secret_value(), f"{message_id}.{timestamp}.".encode(), "sha256")
        body.seek(0)
        for block in blocks_of(body):
            signature.update(block)
        headers["webhook-signature"] = "v1," + base64.b64encode(signature.digest()).decode()
    return headers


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
