"""The definitions as a Dagster Component, for projects that are made of `defs.yaml` files."""

import pkgutil

import dagster as dg
import pydantic

from hery_pipelines.database.connection import URL_VARIABLE
from hery_pipelines.orchestration.definitions import definitions_for
from hery_pipelines.orchestration.resources import HeryDatabase
from hery_pipelines.registry import load_registry


class HeryComponent(dg.Component, dg.Model, dg.Resolvable):
    """Imports spreadsheets into an application's tables, and exports them."""

    resources: str | None = pydantic.Field(
        default=None, description="The module, file or folder of the declarations. Default: HERY_RESOURCES."
    )
    url_variable: str = pydantic.Field(
        default=URL_VARIABLE, description="The environment variable that holds the database's URL."
    )
    translate: str | None = pydantic.Field(
        default=None, description="A function from an AssetSpec to an AssetSpec, as in my_project.assets:translate."
    )

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        translate = pkgutil.resolve_name(self.translate) if self.translate else None
        return definitions_for(load_registry(self.resources), HeryDatabase(url_variable=self.url_variable), translate)
