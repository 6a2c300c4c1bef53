"""Who is named for undoing a write."""

import pytest

from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.writers import OUR_MANAGER, other_writer
from tests.issuer.world import HOOK, World


def entry(manager, second, field, **more):
    return {"manager": manager, "time": f"2026-01-01T00:00:0{second}Z", "fieldsV1": {f"f:{field}": {}}} | more


@pytest.mark.parametrize(
    ("entries", "named"),
    [
        ([entry("old", 1, "caBundle"), entry("argo", 2, "caBundle"), entry("helm", 3, "rules")], "argo"),
        ([entry("helm", 1, "rules"), entry(OUR_MANAGER, 2, "caBundle")], "perhaps helm, its latest"),
        ([entry("kube-apiserver", 1, "conditions", subresource="status")], ""),
    ],
    ids=["the field's latest owner", "a removal", "nobody"],
)
def test_the_other_writer(entries, named):
    item = {"metadata": {"managedFields": entries}}
    assert other_writer(World().agenda.memory.snapshot, ObjectKey.of(HOOK), item) == named
