"""The base of an editable export: what its rows were, in a form that shows none of their values."""
