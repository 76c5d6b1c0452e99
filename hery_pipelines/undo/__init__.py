"""Undoes an import, last batch first, and leaves every row that has been edited since."""
