"""Telling this machine's own addresses from all others."""

from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    """Judge by the text alone, because DNS can point any name at this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
