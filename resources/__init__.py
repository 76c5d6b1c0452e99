"""This deployment's declarations: a small address book."""
