"""A module for each page, with a function `draw`. Every number comes from the Python API."""
