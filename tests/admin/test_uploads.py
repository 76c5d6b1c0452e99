"""Uploads that are too large, broken off, abandoned or given wrong options."""

import os
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from admin.harness import ONE_ROW, PATIENCE, stored, unconfirmed
from waiting import soon

from hery_pipelines.admin import pending_uploads
from hery_pipelines.ledger.entries import find_entries

both_databases = pytest.mark.parametrize("engine", ["sqlite", "postgres"], indirect=True)


def start_upload(admin, length):
    url = urlsplit(admin.url)
    connection = socket.create_connection((url.hostname, url.port), PATIENCE)
    head = f"POST {url.path}/api/resources/products/uploads HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {length}"
    connection.sendall(f"{head}\r\n\r\n".encode())
    return connection


def test_oversized_upload_is_a_413_before_a_byte_of_it_is_sent(admin, monkeypatch):
    monkeypatch.setenv("HERY_MAX_FILE_MB", "1")

    with start_upload(admin, 1024 * 1024 + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert unconfirmed() == []


def test_oversized_upload_of_unstated_length_is_a_413_and_is_not_kept(admin, monkeypatch):
    monkeypatch.setenv("HERY_MAX_FILE_MB", "1")

    response = admin.post("/api/resources/products/uploads", data=iter([b"x" * 600_000] * 2))

    assert (response.status_code, unconfirmed()) == (413, [])
    assert response.json()["error"].startswith("This file is larger than 1 MB.")


def test_upload_that_breaks_off_is_not_kept(admin):
    with start_upload(admin, 1000) as connection:
        connection.sendall(b"sku,title\n")
        soon(unconfirmed)

    soon(lambda: unconfirmed() == [])


def test_file_in_a_form_is_a_415(admin):
    response = admin.post("/api/resources/products/uploads", files={"file": ("a.csv", ONE_ROW)})

    assert (response.status_code, unconfirmed()) == (415, [])


def test_old_uploads_go_with_their_previews_at_the_next_upload(admin, shop):
    old = admin.upload(ONE_ROW)
    admin.preview(old)
    folder, long_ago = Path(".hery/unconfirmed") / old, time.time() - pending_uploads.KEPT_SECONDS - 1
    for path in (*folder.iterdir(), folder):
        os.utime(path, (long_ago, long_ago))

    new = admin.upload(ONE_ROW)

    assert (unconfirmed(), stored(), find_entries(shop.engine)) == ([new], [], [])
    assert admin.post(f"/api/uploads/{old}/confirm").status_code == 404


def test_one_user_keeps_ten_unconfirmed_uploads(admin):
    uploads = [admin.upload(ONE_ROW) for _ in range(12)]

    assert len(unconfirmed()) == 10
    assert uploads[-1] in unconfirmed()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"date_ordre": "dmy"}', 'There is no option "date_ordre". Did you mean "date_order"?'),
        ('{"self": 1}', 'There is no option "self".'),
        ("[1]", 'The body must be a JSON object of options, such as {"date_order": "dmy"}.'),
        ('{"sheet": "\\ud800"}', 'The body must be a JSON object of options, such as {"date_order": "dmy"}.'),
    ],
)
def test_wrong_options_are_a_400_and_keep_the_upload(admin, body, message):
    upload = admin.upload(ONE_ROW)

    response = admin.post(f"/api/uploads/{upload}/confirm", data=body)

    assert (response.status_code, response.json(), unconfirmed()) == (400, {"error": message}, [upload])
