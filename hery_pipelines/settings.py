"""The deployment's settings, read from the environment each time that they are needed."""

import base64
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, PositiveInt, SecretBytes, SecretStr, ValidationError

from hery_pipelines.errors import OptionsError
from hery_pipelines.options import describe_errors
from hery_pipelines.storage.s3 import AnyPath, ObjectPath

MEGABYTE = 1024 * 1024


def _folder_or_url(value: str | Path) -> AnyPath:
    return ObjectPath.parse(str(value)) if "://" in str(value) else Path(value).expanduser().resolve()


def _folder(value: str | Path) -> AnyPath:
    if "://" in str(value):
        raise ValueError("it should be a folder, since its files are locked")
    return _folder_or_url(value)


def _object_path(value: str | None) -> ObjectPath | None:
    if value and "://" not in value:
        raise ValueError("it should be a URL such as s3://bucket/folder")
    return ObjectPath.parse(value) if value else None


def _signing_key(value: str | None) -> SecretBytes | None:
    if value is None:
        return None
    with suppress(ValueError):
        if len(key := base64.b64decode(value.removeprefix("whsec_"), validate=True)) >= 24:
            return SecretBytes(key)
    raise ValueError("it should be whsec_ and at least 24 random bytes in Base64, as from `openssl rand -base64 32`")


Folder = Annotated[Path, PlainValidator(_folder)]
FolderOrUrl = Annotated[AnyPath, PlainValidator(_folder_or_url)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True)

    resources: str = Field(default="resources", alias="HERY_RESOURCES")
    home: Folder = Field(default=Path(".hery"), alias="HERY_HOME")
    upload_dir: FolderOrUrl = Field(default=Path("uploads"), alias="HERY_UPLOAD_DIR")
    export_dir: FolderOrUrl = Field(default=Path("exports"), alias="HERY_EXPORT_DIR")
    store: Annotated[ObjectPath | None, PlainValidator(_object_path)] = Field(default=None, alias="HERY_STORE_URL")
    dagster_database_url: SecretStr | None = Field(default=None, alias="HERY_DAGSTER_DATABASE_URL")
    broker_url: SecretStr | None = Field(default=None, alias="HERY_BROKER_URL")
    default_format: str = Field(default="csv", alias="HERY_DEFAULT_FORMAT")
    notify_url: SecretStr | None = Field(default=None, alias="HERY_NOTIFY_URL")
    notify_key: Annotated[SecretBytes | None, PlainValidator(_signing_key)] = Field(
        default=None, alias="HERY_NOTIFY_SECRET"
    )
    admin_token: SecretStr | None = Field(default=None, alias="HERY_ADMIN_TOKEN")
    dagster_url: str | None = Field(default=None, alias="HERY_DAGSTER_URL", pattern=r"^https?://")
    import_concurrency: PositiveInt = Field(default=1, alias="IMPORT_CONCURRENCY")
    settle_seconds: PositiveInt = Field(default=10, alias="HERY_SETTLE_SECONDS")
    max_file_mb: PositiveInt = Field(default=2048, alias="HERY_MAX_FILE_MB")
    max_unpacked_mb: PositiveInt = Field(default=8192, alias="HERY_MAX_UNPACKED_MB")
    max_columns: PositiveInt = Field(default=2000, alias="HERY_MAX_COLUMNS")
    max_children: PositiveInt = Field(default=10_000, alias="HERY_MAX_CHILDREN")
    max_cell_length: PositiveInt = Field(default=1_000_000, alias="HERY_MAX_CELL_LENGTH")

    @property
    def max_file_bytes(self) -> int:
        return self.max_file_mb * MEGABYTE


VARIABLES = [field.alias for field in Settings.model_fields.values() if field.alias]


def load_settings() -> Settings:
    """Reads the settings from the environment. An empty variable counts as unset."""
    try:
        return Settings.model_validate({name: os.environ[name] for name in VARIABLES if os.environ.get(name)})
    except ValidationError as error:
        raise OptionsError(describe_errors(error, VARIABLES)) from None


BROKER_VARIABLE = Settings.model_fields["broker_url"].alias
