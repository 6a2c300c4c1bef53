"""Make text that others chose safe to show in a log, an Event or a terminal."""


def printable(text: str) -> str:
    """Escape control characters, so that a name from the cluster cannot forge a line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: str, longest: int) -> str:
    """Cut text from its middle, since a message starts with its object and ends with its remedy."""
    if len(text) <= longest:
        return text
    half = (longest - len("[...]")) // 2
    return f"{text[:half]}[...]{text[-half:]}"


def one_line(text: str, longest: int) -> str:
    """Escape and shorten the text. The first cut keeps escaping quick, and the second allows for escapes."""
    return shortened(printable(shortened(text, longest)), longest)
