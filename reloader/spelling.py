"""Guess which setting or command was meant by a name that is not one."""

from collections.abc import Collection

#: What other tools, cert-manager above all, call our settings.
_OTHER_NAMES = {
    "lifetime": ("duration", "validity", "ttl", "expiry"),
    "hostnames": ("dnsnames", "ipaddresses", "hosts", "sans"),
    "secret": ("secretname", "name"),
    "user": ("commonname", "cn"),
    "groups": ("organizations",),
    "key": ("privatekey", "keytype", "algorithm"),
    "signer": ("ca", "issuer", "issuerref"),
    "tlssecretname": ("secretname",),
    "run": ("sidecar",),
}


def nearest(name: str, known: Collection[str]) -> str | None:
    """Return the known name that is most like `name`, or None if none is close."""
    import difflib  # Only a mistake needs it, so a pod need not keep it in memory.

    spellings = {other: each for each in known for other in _OTHER_NAMES.get(each.lower(), ())}
    spellings |= {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None
