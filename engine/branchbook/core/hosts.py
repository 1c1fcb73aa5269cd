"""Whether a host name or IP address refers to this computer."""

from ipaddress import ip_address


def is_loopback_host(host: str, *, include_aliases: bool = False) -> bool:
    """Return whether `host` is `localhost` or a loopback address.

    `include_aliases` also accepts `*.localhost` and the unspecified addresses, such as 0.0.0.0. That suits a decision
    to bypass a proxy, never one to trust a host: a server bound to 0.0.0.0 is public, and DNS may resolve the others.
    """
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost" or (include_aliases and host.lower().endswith(".localhost"))
    return address.is_loopback or (include_aliases and address.is_unspecified)
