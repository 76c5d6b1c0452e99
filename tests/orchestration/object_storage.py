"""An S3 server on loopback, as fixtures."""

import os
import socket
import subprocess
import sys
import uuid

import boto3
import pytest
import s3fs
from waiting import until

from benchmarks.server import free_port

OFFLINE = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="module")
def endpoint():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | OFFLINE, **quiet) as server:
        try:
            until(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


class Bucket:
    """As another program sees it."""

    def __init__(self, endpoint):
        self.client, self.name = boto3.Session().client("s3", endpoint_url=endpoint), uuid.uuid4().hex
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, text=""):
        self.client.put_object(Bucket=self.name, Key=key, Body=text)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def listing(self, prefix=""):
        listing = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [each["Key"] for each in listing.get("Contents", [])]

    def unfinished(self):
        return [each["Key"] for each in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])]


@pytest.fixture
def bucket(settings, endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in (OFFLINE | {"AWS_ENDPOINT_URL": endpoint}).items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    bucket = Bucket(endpoint)
    yield bucket
    bucket.client.close()
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def outage(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        yield
