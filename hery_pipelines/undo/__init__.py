"""Takes an import back, batch by batch from its last, and leaves every row that has been edited since."""
