"""The pages for the person with the spreadsheet, and the JSON routes behind them."""

from hery_pipelines.admin.app import create_app

__all__ = ["create_app"]
