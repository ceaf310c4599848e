"""A quick test for a missing network, which pip and uv take minutes to notice."""

import contextlib
import functools
import socket
import threading
from urllib.parse import urlsplit

TIMEOUT = 5
FIX = (
    "run the set-up once on a login node and use the `source` line that it prints in job scripts, "
    "or export the site's https_proxy"
)


@functools.cache
def answers(url: str, proxy: str = "") -> bool:
    """Does the address's server, or the proxy in front of it, accept a connection?"""
    address = urlsplit(url)
    if address.scheme not in ("http", "https"):
        return True
    import urllib.request  # slow, and a set-up that installs nothing does without it

    if not proxy and not urllib.request.proxy_bypass(address.hostname or ""):
        proxies = urllib.request.getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all", "")
    if proxy:
        address = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    connected = threading.Event()

    def connect() -> None:
        with contextlib.suppress(OSError, ValueError):
            port = address.port or (443 if address.scheme == "https" else 80)
            socket.create_connection((address.hostname, port), TIMEOUT).close()
            connected.set()

    # In a thread, as looking up a name has no time limit of its own.
    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    thread.join(TIMEOUT)
    return connected.is_set()
