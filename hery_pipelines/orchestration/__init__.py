"""Imports as Dagster jobs and exports as assets. This is the only package that imports Dagster."""

from hery_pipelines.orchestration.component import HeryComponent
from hery_pipelines.orchestration.definitions import build_definitions
from hery_pipelines.orchestration.queueing import queue_import
from hery_pipelines.orchestration.resources import HeryDatabase

__all__ = ["HeryComponent", "HeryDatabase", "build_definitions", "queue_import"]
