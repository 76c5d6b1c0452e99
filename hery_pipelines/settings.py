"""The deployment's settings, read from the environment each time that they are needed."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, PositiveInt, SecretStr, ValidationError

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


Folder = Annotated[Path, PlainValidator(_folder)]
FolderOrUrl = Annotated[AnyPath, PlainValidator(_folder_or_url)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, validate_default=True)

    resources: str = Field(default="resources", alias="HERY_RESOURCES")
    home: Folder = Field(default=Path(".hery"), alias="HERY_HOME")
    upload_dir: FolderOrUrl = Field(default=Path("uploads"), alias="HERY_UPLOAD_DIR")
    export_dir: FolderOrUrl = Field(default=Path("exports"), alias="HERY_EXPORT_DIR")
    dagster_database_url: SecretStr | None = Field(default=None, alias="HERY_DAGSTER_DATABASE_URL")
    broker_url: SecretStr | None = Field(default=None, alias="HERY_BROKER_URL")
    default_format: str = Field(default="csv", alias="HERY_DEFAULT_FORMAT")
    notify_url: SecretStr | None = Field(default=None, alias="HERY_NOTIFY_URL")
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
