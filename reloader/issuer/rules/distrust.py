"""The end of all trust in a CA, as after a leak."""

from reloader.issuer.rules.step import IssuerReason, Step
from reloader.issuer.rules.transitions import NewCa, SignerCase
from reloader.issuer.stored.ca_state import CaState, RotationRequest, fingerprint


def is_asked_for(case: SignerCase) -> Step | None:
    state = case.state
    if state.request is not RotationRequest.DISTRUST and not state.fingerprints & state.distrusted:
        return None
    # Or else they would be inherited right after.
    unrecorded = {fingerprint(ca) for cas in case.snapshot.unrecorded(state, case.now).values() for ca in cas}
    return case.store(
        IssuerReason.DISTRUSTED,
        "replacing every CA at once; admissions may fail until the new leaves are served",
        CaState(distrusted=state.distrusted | state.fingerprints | unrecorded),
        NewCa.SIGNS_AT_ONCE,
    )
