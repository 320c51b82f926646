"""Reading a store: tables of results, efficiency, progress and comparisons."""
