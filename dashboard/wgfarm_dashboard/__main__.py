"""What `wgfarm dashboard` runs. The arguments are the store, the address and the port."""

import errno
import ipaddress
import os
import socket
import sys
from pathlib import Path

from wgfarm import WgfarmError


def _listen(address: str, port: int) -> socket.socket:
    try:
        ip = ipaddress.ip_address("127.0.0.1" if address == "localhost" else address)
        return socket.create_server(
            (str(ip), port), family=socket.AF_INET6 if ip.version == 6 else socket.AF_INET
        )
    except ValueError:
        raise WgfarmError(f"--listen {address}: write an IP address, such as 127.0.0.1 or 0.0.0.0") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WgfarmError(f"port {port} is in use; choose another with --port") from None
        raise WgfarmError(
            f"cannot listen on {address}, port {port}: {os.strerror(error.errno or 0)}"
        ) from None


def _main(store: str, address: str, port: str) -> None:
    with _listen(address, int(port)) as listener:
        from wgfarm_dashboard.server import serve

        # The password is taken out of the environment, which jobs inherit.
        serve(Path(store), listener, os.environ.pop("WGFARM_PASSWORD", ""))


if __name__ == "__main__":
    _main(*sys.argv[1:])
