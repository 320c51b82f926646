"""Ray: starting it quietly, finding the hosts' devices, and running agents on them."""
