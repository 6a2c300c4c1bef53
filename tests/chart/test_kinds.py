"""The chart reads KIND/NAME as the command does."""

from reloader.kube.cabundles import KINDS, Reference
from tests.harness.helm import render


def test_it_grants_the_right_resource_for_each_spelling():
    spellings = [
        f"{word}/a"
        for resource, kind in KINDS.items()
        for word in (kind.short_name, resource.kind, resource.plural, str(resource))
    ]
    definition = {"signer": {"secret": "ca"}, "inject": spellings}

    rules = render({"issuer": {"enabled": True, "definitions": {"a": definition}}}).one("ClusterRole")[
        "rules"
    ]

    granted = {(rule["apiGroups"][0], rule["resources"][0]) for rule in rules}
    assert granted == {(one.resource.group, one.resource.plural) for one in map(Reference.parse, spellings)}
