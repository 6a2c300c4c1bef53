"""Put a new pair in a Secret, in an order that is safe to stop at any point.

Each caBundle first gains the new CA and keeps its old ones. Only then does the Secret change.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from reloader.kube.resources import SECRETS
from reloader.pki.cabundle import cas_in
from reloader.pki.pair import PartNames
from reloader.survey.fixes import steps
from reloader.survey.fixes.script import Repair, Script
from reloader.survey.observations import Facts
from reloader.survey.secrets import Secret
from reloader.survey.shell import Raw, Shell, joined, jsonpath, requiring, stop
from reloader.survey.webhooks import Webhook
from reloader.trust.chain import Chain

VARIABLES = "CERT_FILE", "KEY_FILE", "CA_FILE"
YEARS = 10
_CERT, _KEY, _CA, _CAS = (f'"$saved/new-{name}.pem"' for name in ("cert", "key", "ca", "cas"))
#: This filter parses PEM and writes its certificates out again, so that no key gets through.
_ONLY_CERTIFICATES = (
    "certs() { openssl crl2pkcs7 -nocrl -certfile /dev/stdin | openssl pkcs7 -print_certs"
    " | sed -n '/^-----BEGIN/,/^-----END/p'; }"
)


def replace_pair(facts: Facts, secret: Secret, keys: PartNames, repair: Repair) -> Script | None:
    """Return None unless every caller of the old leaf is known, and the Secret can be written."""
    entry = facts.webhook.entry
    old = secret.chain or next(iter(facts.served.values()), None)
    is_public = not entry.ca_bundle and old and old.paths_to(facts.system_roots).found
    if not facts.index.is_complete or secret.is_immutable or keys.cert == keys.key or is_public:
        return None

    def build() -> Script:
        callers = list(_callers(facts, old))
        hosts = sorted({one.entry.host for one in callers})
        is_ours = repair is Repair.NEW_PAIR
        make = _generate([*hosts, *(old.info.names if old else ())]) if is_ours else _from_files(hosts)
        saves = {"webhooks": steps.read_objects(facts.shell, callers)}
        return Script(
            repair=repair,
            checks=() if is_ours else (requiring(*VARIABLES),),
            saves=saves | ({"secret": facts.shell.on_secret(secret.name, "get")} if secret.exists else {}),
            prepare=(_ONLY_CERTIFICATES, *make),
            steps=(*_trust(facts.shell, callers), *_store(facts.shell, secret, keys)),
            writes=frozenset({SECRETS, *(one.reference.resource for one in callers if not one.entry.name)}),
        )

    return facts.index.once((repair, secret.name, entry.host), build) if entry.is_verified else None


def _callers(facts: Facts, old: Chain | None) -> Iterator[Webhook]:
    for host, webhooks in facts.index.by_host.items():
        is_ours = host == facts.webhook.entry.host
        for webhook in webhooks if is_ours or (old and old.covers(host)) else ():
            entry = webhook.entry
            if entry.is_verified and (is_ours or (old and old.paths_to(cas_in(entry.ca_bundle)).found)):
                yield webhook


def _generate(names: list[str]) -> Iterator[str]:
    """Generate a self-signed leaf, so that there is no CA key to keep or to lose."""
    alternatives = ",".join(sorted(set(filter(None, map(_alternative_name, names)))))
    config = (
        "[req]",
        "distinguished_name=req",
        "x509_extensions=leaf",
        "[leaf]",
        f"subjectAltName={alternatives}",
    )
    yield joined("printf", r"%s\n", *config) + ' > "$saved/openssl.cnf"'
    yield (
        f'openssl req -x509 -config "$saved/openssl.cnf" -subj /CN=webhook -days {YEARS * 365} '
        "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -pkeyopt ec_param_enc:named_curve "
        f"-nodes -keyout {_KEY} -out {_CERT}"
    )
    yield f"cp {_CERT} {_CA}"


def _alternative_name(name: str) -> str | None:
    with suppress(ValueError):
        return f"IP:{ip_address(name.partition('%')[0])}"
    return f"DNS:{name}" if re.fullmatch(r"[-\w.*]+", name, re.ASCII) else None


def _from_files(hosts: list[str]) -> Iterator[str]:
    yield f'certs < "$CERT_FILE" > {_CERT}; certs < "$CA_FILE" > {_CA}'
    yield f'openssl pkey -in "$KEY_FILE" -out {_KEY}'
    yield (
        f'[ "$(openssl x509 -in {_CERT} -noout -pubkey)" = "$(openssl pkey -in {_KEY} -pubout)" ]'
        f" || {{ {stop('KEY_FILE is not the key of CERT_FILE.')}; }}"
    )
    # OpenSSL also accepts a host that is only the common name, and the API server does not.
    yield (
        f"case $(openssl x509 -in {_CERT} -noout -text) in *DNS:*) ;;"
        f" *) {stop('CERT_FILE has no DNS name.')};; esac"
    )
    for host in hosts:
        kind = "ip" if (_alternative_name(host) or "").startswith("IP:") else "hostname"
        verify = joined("openssl", "verify", "-purpose", "sslserver", f"-verify_{kind}", host)
        yield f"{verify} -partial_chain -trusted {_CA} -untrusted {_CERT} {_CERT}"


def _trust(shell: Shell, callers: list[Webhook]) -> Iterator[str]:
    by_bundle = defaultdict(list)
    for webhook in callers:
        by_bundle[webhook.entry.ca_bundle].append(webhook)
    for ca_bundle, webhooks in by_bundle.items():
        read = _read_bundle(shell, webhooks[0]) if cas_in(ca_bundle) else None
        yield f"ca=$({_with_new_ca(read)} | openssl base64 -A)"
        yield from steps.patch_client_configs(shell, webhooks, {"caBundle": steps.CA_VARIABLE})


def _read_bundle(shell: Shell, webhook: Webhook) -> str:
    name = webhook.entry.name
    path = f'.webhooks[?(@.name=="{name}")].clientConfig' if name else webhook.entry.pointer.replace("/", ".")
    return shell.kubectl("get", str(webhook.reference), "-o", f"jsonpath={{{path}.caBundle}}")


def _with_new_ca(read: str | None) -> str:
    return f"{read} | openssl base64 -d -A | cat {_CA} - | certs" if read else f"certs < {_CA}"


def _store(shell: Shell, secret: Secret, keys: PartNames) -> Iterator[str]:
    """Write the pair. A CA in the Secret that did not sign the leaf stays, since it may verify clients."""
    files = {keys.cert: _CERT, keys.key: _KEY}
    if keys.ca and (not secret.exists or (secret.chain and secret.chain.paths_to(secret.cas).found)):
        read = shell.on_secret(secret.name, "get", "-o", jsonpath(keys.ca)) if secret.exists else None
        yield f"{_with_new_ca(read)} > {_CAS}"
        files[keys.ca] = _CAS
    # The API server allows only letters, digits, `-`, `_` and `.` in the name of a key.
    sources = [Raw(f"--from-file={key}={file}") for key, file in files.items()]
    create = "create", "secret", "generic", secret.mount.secret, *sources
    if not secret.exists:
        yield shell.kubectl(*create, namespace=secret.namespace)
        return
    render = shell.kubectl(*create, "--dry-run=client", "-o", "jsonpath={.data}")
    yield f"""{render} | sed 's/.*/{{"data":&}}/' > "$saved/patch.json\""""
    yield shell.on_secret(secret.name, "patch", Raw('--patch-file="$saved/patch.json"'))
