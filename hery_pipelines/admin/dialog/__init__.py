"""The import dialog. It keeps a person's choices, and turns them into options. It holds no import rules."""
