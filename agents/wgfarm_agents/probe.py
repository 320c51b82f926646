"""`python -m wgfarm_agents.probe RUNTIME` prints one line of JSON for each adapter that opens."""

import json
import sys
from typing import cast

from wgfarm_agents import runtimes
from wgfarm_agents.protocol import Runtime


def main(runtime: Runtime) -> None:
    backend = runtimes.load(runtime)
    names, failures = [], []
    for index, adapter in enumerate(backend.adapters()):
        name = adapter.handle.info["device"]
        names.append(name)
        try:
            device = backend.describe(adapter, backend.open(adapter))
        except RuntimeError as error:
            failures.append(f"{name} does not open: {' '.join(str(error).split())}")
            continue
        found = {
            "device": device.to_json(),
            "index": index,
            "twin": names.count(name) - 1,
            "uuid": adapter.uuid,
        }
        print(json.dumps(found), flush=True)
    if failures:
        sys.exit("; ".join(failures))


if __name__ == "__main__":
    main(cast(Runtime, sys.argv[1]))
