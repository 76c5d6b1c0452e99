"""An import: its five stages, the folder that they work in, and what drives them."""
