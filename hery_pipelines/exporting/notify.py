"""Delivers `export.done`. The event is saved before the export begins, so that it is sent even if the process dies."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from hery_pipelines.settings import load_settings
from hery_pipelines.shared_folder import SharedFolder, list_folders
from hery_pipelines.storage.atomic import write_atomically
from hery_pipelines.webhook import ATTEMPTS, pause_after, post_event

OUTBOX = "outbox"


class ExportEvent(BaseModel):
    id: str
    body: dict[str, Any]
    failures: int = 0
    not_before: float = 0

    def save(self) -> None:
        if load_settings().notify_url is not None:
            folder, path = _place(self.id)
            folder.create()
            write_atomically(path, [self.model_dump_json().encode()])
            folder.publish(path)

    def deliver(self, attempts: int = ATTEMPTS) -> bool:
        """Posts the event. If that fails, it is kept until its next delivery is due."""
        delivered = post_event(self.id, self.body, attempts=attempts)
        self.failures += 1
        pause = None if delivered else pause_after(self.failures)
        with suppress(OSError):  # Then the event that was saved before stays, and is sent again.
            if pause is not None:
                self.not_before = time.time() + pause.total_seconds()
                self.save()
            elif load_settings().notify_url is not None:
                _place(self.id)[0].remove()
        return delivered


def _place(message_id: str) -> tuple[SharedFolder, Path]:
    folder = SharedFolder(OUTBOX, message_id)
    return folder, folder.path / "event.json"


def saved_event(message_id: str) -> ExportEvent | None:
    folder, path = _place(message_id)
    with suppress(FileNotFoundError, ValidationError):
        return ExportEvent.model_validate_json(folder.fetch(path).read_bytes())
    return None


def due_events() -> Iterator[ExportEvent]:
    events = map(saved_event, list_folders(OUTBOX) if load_settings().notify_url else ())
    return (each for each in events if each and each.not_before <= time.time())
