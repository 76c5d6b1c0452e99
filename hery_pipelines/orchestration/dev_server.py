"""Runs Dagster's command line without its warning that `dagster.yaml` is unused: `prepare_home` has merged it."""

import logging
import runpy

if __name__ == "__main__":
    logging.getLogger("dagster").addFilter(lambda record: "will not be used to configure" not in record.getMessage())
    runpy.run_module("dagster", run_name="__main__")
