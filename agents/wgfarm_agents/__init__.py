"""One device: probe it, run plans on it, verify them and time them."""
