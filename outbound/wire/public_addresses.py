"""Which IP addresses `public_only` may dial. No I/O happens here."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Any, TypeAlias

Networks: TypeAlias = Sequence[IPv4Network | IPv6Network]
AddressInfo: TypeAlias = tuple[Any, ...]  # As `getaddrinfo` gives it.

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# `is_global` differs between Python's patch releases for the first of each family, and misses the others.
_NOT_PUBLIC = (
    IPv4Network("192.0.0.0/24"),  # Protocol assignments.
    IPv4Network("192.88.99.0/24"),  # The former 6to4 relays.
    IPv4Network("168.63.129.16/32"),  # Azure's platform services.
    IPv6Network("2001::/23"),  # Protocol assignments, among them Teredo.
    IPv6Network("2002::/16"),  # 6to4, which tunnels to any IPv4 address.
    IPv6Network("3fff::/20"),  # Documentation.
)


class NoPublicAddress(OSError):
    pass


def is_allowed(text: str, exceptions: Networks) -> bool:
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:  # The operating system may still dial a spelling such as "127.1".
        return False
    if any(address in network for network in exceptions):
        return True
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:  # The last four bytes say where the packets go.
            return is_allowed(str(IPv4Address(address.packed[-4:])), exceptions)
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in it for it in _NOT_PUBLIC)


def allowed(addresses: Sequence[AddressInfo], exceptions: Networks | None) -> list[AddressInfo]:
    """The addresses that may be dialled. With None for `exceptions`, nothing is checked."""
    kept = [it for it in addresses if exceptions is None or is_allowed(it[4][0], exceptions)]
    if not kept:
        raise NoPublicAddress("the host has no public address")
    return kept
