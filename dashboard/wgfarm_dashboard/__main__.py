"""What `wgfarm dashboard` runs. The arguments are the store, the address and the port."""

import os
import sys
from pathlib import Path

from wgfarm_dashboard.server import serve

store, address, port = sys.argv[1:]
# Taken out of the environment, which jobs inherit.
serve(Path(store), address, int(port), os.environ.pop("WGFARM_PASSWORD", ""))
