"""Who may use the server: programs on this machine, or else whoever has its key."""

import socket
from collections.abc import Mapping
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from analyses.serving.protocol import Refusal
from interp.errors import ForelensError

KEY_VARIABLE = "FORELENS_API_KEY"  # a flag would show in the list of processes


def listening_socket(host: str, port: int, key: str) -> socket.socket:
    if not 0 <= port < 2**16:
        raise ForelensError(f"A port lies between 0 and 65535, not at {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not key and not ip_address(address[0]).is_loopback:
            raise ForelensError(
                f"Other machines could reach {host}. Set {KEY_VARIABLE} to a secret that clients "
                "must send."
            )
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise ForelensError(f"Cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    return listener


def admit(headers: Mapping[str, str], key: str) -> None:
    if key:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(given.encode(), key.encode()):
            raise Refusal("The API key is missing or wrong.", 401, "invalid_api_key")
    elif not _is_loopback(headers.get("host", "")):
        # A web page can point a name of its own at this machine, and then pass for local.
        raise Refusal(
            f"Call the server as localhost or by its address, or give it a key in {KEY_VARIABLE}.",
            403,
        )


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
