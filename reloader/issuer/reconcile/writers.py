"""Name the writer that undid our write, from an object's `managedFields`."""

import json
from collections.abc import Collection

from reloader.kube.resources import Object

#: The API server names a manager after the User-Agent.
OUR_MANAGER = "webhook-cert-reloader"


def other_writer(item: Object | None, fields: Collection[str]) -> str:
    """Whoever else last wrote one of `fields`, in words."""
    entries = ((item or {}).get("metadata") or {}).get("managedFields") or []
    others = [each for each in entries if each.get("manager") != OUR_MANAGER and not each.get("subresource")]
    others.sort(key=lambda each: each.get("time") or "", reverse=True)
    for each in others:
        owned = json.dumps(each.get("fieldsV1"))
        if any(f'"f:{field}"' in owned for field in fields):
            return f"another writer ({each.get('manager')})"
    # A writer that only removes a field comes to own nothing, and so leaves no trace.
    return f"another writer (perhaps {others[0].get('manager')}, its latest)" if others else "another writer"
