"""Chains and caBundles of every kind that Go's source tells apart, by what the API server makes of them."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import ec, ed448, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.harness import forge as f
from tests.harness.certs import HOUR, new_key
from tests.harness.forge import FALSE, TRUE, dns, email, forge, ip, root, uri

ROOT = root()
LOOPBACK = ip("127.0.0.1")
POLICY, OTHER_POLICY, ANY_POLICY = "1.2.3.1", "1.2.3.2", "2.5.29.32.0"
UNKNOWN_CRITICAL = f.extension("1.2.3.4", f.NULL, TRUE)
REQUIRE_POLICY = f.extension("2.5.29.36", f.sequence(f.integer(0, 0x80)), TRUE)
DIRECTORY = f.tlv(0xA4, f.name("leaf"))
#: What OpenSSL before 3.1 takes by default: as much as fits in RSA-2048 with SHA-256.
LONGEST_SALT = 222


@dataclass(frozen=True)
class Case:
    chain: list
    ca_bundle: bytes
    host: str = "127.0.0.1"
    #: For a refusal: words that our explanation must have.
    words: str = ""

    @property
    def files(self):
        return {"tls.crt": b"".join(each.pem for each in self.chain), "tls.key": self.chain[0].key_pem}


def under(ca, *extensions, words="", host="127.0.0.1", **options):
    return Case([ca.leaf(*extensions, **options)], ca.pem, host, words)


def through(ca, *extensions, leaf=(), words="", **options):
    middle = ca.ca(*extensions, **options)
    return Case([middle.leaf(*leaf), middle], ca.pem, words=words)


def bundled(spell):
    return Case([ROOT.leaf()], spell(ROOT.pem))


def pinned(leaf):
    return Case([leaf], leaf.pem)


def named(*names, host="localhost"):
    return under(ROOT, names=names, host=host)


def constrained(*names, words="", **constraints):
    return under(root(f.name_constraints(**constraints)), names=[LOOPBACK, *names], words=words)


def p256(**form):
    return {"key": (key := new_key()), "key_info": f.p256_info(key, **form)}


def p256_with_trailer():
    options = p256()
    return options | {"key_info": f.sequence(options["key_info"][2:], f.NULL)}


def pss_only():
    key = new_key("rsa")
    numbers = key.public_key().public_bytes(Encoding.DER, PublicFormat.PKCS1)
    return {"key": key, "key_info": f.public_key_info(f.sequence(f.oid("1.2.840.113549.1.1.10")), numbers)}


def mersenne_rsa(*exponents):
    """A key of known primes, for sizes that cryptography will not make, or would take too long over."""
    p, q = (2**each - 1 for each in exponents)
    d, public = pow(65537, -1, (p - 1) * (q - 1)), rsa.RSAPublicNumbers(65537, p * q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


def cross_signed(*sent, trusted="new", **options):
    """A new root that an old one has certified too. `sent` names what follows the leaf."""
    old, new = root(subject="old root"), root(subject="new root")
    all_of = {"old": old, "new": new, "cross": old.ca(subject="new root", key=new.key, **options)}
    return Case([new.leaf(), *(all_of[each] for each in sent)], all_of[trusted].pem)


def with_policies(of_middle, of_leaf, *extensions, words=""):
    leaf = [f.policies(of_leaf)] if of_leaf else []
    return through(ROOT, f.policies(of_middle), REQUIRE_POLICY, *extensions, leaf=leaf, words=words)


def mapping(source, target):
    return f.extension("2.5.29.33", f.sequence(f.sequence(f.oid(source), f.oid(target))), TRUE)


def after_namesakes(count, *of_root, of_leaf=(), words=""):
    ca = root(*of_root)
    return Case([ca.leaf(*of_leaf)], b"".join(root().pem for _ in range(count)) + ca.pem, words=words)


def deep(ca, words=""):
    upper = ca.ca(subject="upper")
    lower = upper.ca(subject="lower")
    return Case([lower.leaf(), upper, lower], ca.pem, words=words)


def of_size(size):
    """A leaf and an intermediate that make a Certificate message of TLS 1.3 exactly so long.

    An Ed25519 signature has one length, and so has the padding's header in the sizes that are asked for.
    """
    ca = root(key="ed25519")
    middle = ca.ca(key="ed25519")

    def padded(count):
        return middle.leaf(f.extension("1.2.3.4", f.tlv(0x04, bytes(count))), serial=1)

    framing, trial = 4 + 2 * 5, size - 1000
    missing = size - framing - len(middle.der) - len(padded(trial).der)
    leaf = padded(trial + missing)
    assert framing + len(leaf.der) + len(middle.der) == size
    return Case([leaf, middle], ca.pem)


def accepted():
    middle, odd = ROOT.ca(), root(critical=FALSE)
    rsa_root, stale = root(key="rsa"), root(end=-HOUR)
    pss_middle = rsa_root.ca(salt=LONGEST_SALT)
    no_any = f.extension("2.5.29.54", f.integer(0), TRUE)
    return {
        "no key identifiers": under(ROOT),
        "key identifiers that differ": under(root(f.key_id(b"a")), f.authority_key_id(b"b")),
        "Ed25519": under(root(key="ed25519"), key="ed25519"),
        "P-384 and SHA-512": under(root(key=ec.generate_private_key(ec.SECP384R1())), digest="sha512"),
        "bytes after the root's key": under(root(**p256_with_trailer())),
        "a P-224 root": under(root(key=ec.generate_private_key(ec.SECP224R1()))),
        "an RSA-1024 root": under(root(key="rsa-1024")),
        "PSS with the digest's length of salt": under(rsa_root, salt=32),
        "PSS with SHA-384": under(rsa_root, salt=48, digest="sha384"),
        "the longest salt, on the anchor": Case([pss_middle.leaf(), pss_middle], pss_middle.pem),
        "a root that signed itself with SHA-1": under(root(digest="sha1")),
        "a root that signed itself with MD5": under(root(key="rsa", digest="md5")),
        "a version 1 root": under(forge("root", version=1)),
        "a version 2 root": under(forge("root", version=2)),
        "extensions in a version 1 root": under(forge("root", UNKNOWN_CRITICAL, version=1)),
        "a root with critical FALSE": under(odd),
        "that root, sent too": Case([odd.leaf(), odd], odd.pem),
        "serial 0 throughout": through(root(serial=0), serial=0),
        "a leaf with serial 0": under(ROOT, serial=0),
        "a serial of 30 bytes": under(ROOT, serial=2**238),
        "a root whose date has a zone": under(root(end=f.tlv(0x17, b"491231000000+0100"))),
        "a root whose date has no seconds": under(root(end=f.tlv(0x17, b"4912310000Z"))),
        "a root that never ends": under(root(end=f.tlv(0x18, b"99991231235959Z"))),
        "a root with an empty key usage": under(root(f.key_usage(0))),
        "a BMPString name": under(root(subject=f.name("r\u00f6\u00f6t".encode("utf-16-be"), f.BMP))),
        "a country of three letters": under(ROOT, subject=f.name("USA", f.PRINTABLE, "2.5.4.6")),
        "an empty subject": under(ROOT, subject=f.sequence()),
        "CA:FALSE,pathlen:0": under(ROOT, f.basic_constraints(f.integer(0))),
        "CA:FALSE spelled out": under(ROOT, f.basic_constraints(FALSE)),
        "a constraint's minimum spelled out": through(
            ROOT, f.name_constraints(exclude=[dns("a.test") + f.integer(0, 0x80)])
        ),
        "an x400Address among the names": under(ROOT, names=[f.tlv(0xA3, f.sequence()), LOOPBACK]),
        "an unknown extension": under(ROOT, f.extension("1.2.3.4", f.NULL)),
        "any usage": under(ROOT, f.usages(f.ANY_USAGE)),
        "an intermediate": through(ROOT),
        "two intermediates, out of order": deep(root(path_length=2)),
        "the intermediate as the anchor": under(middle),
        "the leaf as its own anchor": pinned(ROOT.leaf()),
        "a self-signed CA:TRUE leaf": pinned(root(f.alternative_names(LOOPBACK))),
        "a self-signed SHA-1 leaf": pinned(forge("leaf", f.alternative_names(LOOPBACK), digest="sha1")),
        "a cross-certificate to the old root": cross_signed("cross", "new", trusted="old"),
        "an expired cross-certificate and the root": cross_signed("cross", "new", end=-HOUR),
        "an expired root and its renewal": Case([stale.leaf(), stale], stale.pem + root(key=stale.key).pem),
        "99 namesakes before the CA": after_namesakes(99),
        "100, and a key identifier": after_namesakes(100, f.key_id(b"a"), of_leaf=[f.authority_key_id(b"a")]),
        "a host in capitals": named(dns("LocalHost")),
        "an IPv4 address in IPv6's form": named(ip("::ffff:127.0.0.1"), host="127.0.0.1"),
        "a SPIFFE ID": under(ROOT, names=[LOOPBACK, uri("spiffe://cluster.local/ns/a/sa/b")]),
        "a malformed name, unconstrained": under(ROOT, names=[LOOPBACK, dns("a..b"), email("nobody")]),
        "within a domain": constrained(dns("a.Example.com"), permit=[dns("example.COM")]),
        "within a range": constrained(permit=[ip("127.9.9.9", "255.0.0.0")]),
        "within a URI constraint": constrained(uri("spiffe://a.test:1/b"), permit=[uri(".test")]),
        "within a mail constraint": constrained(email("a@b.test"), permit=[email("a@B.test")]),
        "outside an exclusion": constrained(dns("notexample.com"), exclude=[dns("example.com")]),
        "a directoryName constraint, not critical": constrained(exclude=[DIRECTORY], critical=b""),
        "a required policy": with_policies(POLICY, POLICY),
        "a required policy, by anyPolicy above": with_policies(ANY_POLICY, POLICY, no_any),
        "a required policy, by anyPolicy below": with_policies(POLICY, ANY_POLICY),
        "a policy that only the root requires": under(root(REQUIRE_POLICY)),
        "a mapping that nothing depends on": through(ROOT, mapping(POLICY, OTHER_POLICY)),
        "text around the bundle": bundled(lambda pem: b"subject=root\n" + pem + b"trailer"),
        "CRLF and trailing spaces": bundled(lambda pem: pem.replace(b"\n", b" \t\r\n")),
        "no last newline": bundled(bytes.rstrip),
        "an indented body": bundled(lambda pem: pem.replace(b"\nM", b"\n  M")),
        "a block cut short before it": bundled(lambda pem: pem[:100] + b"\n" + pem),
        "a CA that Go cannot parse before it": bundled(lambda pem: root(serial=-1).pem + pem),
        "after two files with no newline between": bundled(lambda pem: odd.pem.rstrip() + odd.pem + pem),
    }


def refused():
    middle, rsa_root, plain = ROOT.ca(), root(key="rsa"), forge("plain", issuer=ROOT, version=1)
    unpadded = next(each for n in range(9) if b"=" in (each := root(subject="r" * n + "oot")).pem)
    printable_root = root(subject=f.name("root", f.PRINTABLE), key=ROOT.key)
    no_any = f.extension("2.5.29.54", f.integer(0), TRUE)
    access = f.extension("1.3.6.1.5.5.7.1.1", f.sequence(), TRUE)
    relative_crl = f.sequence(
        f.sequence(f.tlv(0xA0, f.tlv(0xA1, f.sequence(f.oid("2.5.4.3"), b"\x0c\x01a"))))
    )
    ruled_out = "name constraints"
    return {
        "the intermediate left out": Case([middle.leaf()], ROOT.pem),
        "another CA of the same name": Case([ROOT.leaf()], root().pem),
        "another CA, with critical FALSE": Case([ROOT.leaf()], root(critical=FALSE).pem),
        "the CA's name in another type of string": Case([ROOT.leaf()], printable_root.pem),
        "100 namesakes before the CA": after_namesakes(100, words="gives up"),
        "an expired leaf": under(ROOT, end=-HOUR, words="expired"),
        "a leaf that has not begun": under(ROOT, start=HOUR, words="not valid until"),
        "an expired root": under(root(end=-HOUR)),
        "a root that ended before the leaf began": under(root(end=-2 * HOUR), start=-HOUR, words="expired"),
        "a root that has not begun": under(root(start=HOUR)),
        "an expired intermediate": through(ROOT, end=-HOUR, words="intermediate"),
        "only an expired cross-certificate leads on": cross_signed("cross", "new", trusted="old", end=-HOUR),
        "a version 3 root with no constraints": under(forge("root"), words="CA:TRUE"),
        "a root with CA:FALSE": under(forge("root", f.basic_constraints()), words="CA:TRUE"),
        "a version 1 intermediate": Case([plain.leaf(), plain], ROOT.pem, words="CA:TRUE"),
        "a root that may not sign certificates": under(root(f.key_usage(0x80)), words="keyCertSign"),
        "a root for clients only": under(root(f.usages(f.CLIENT_AUTH)), words="extended key usage"),
        "an intermediate for clients only": through(ROOT, f.usages(f.CLIENT_AUTH), words="key usage"),
        "a leaf for clients only": under(ROOT, f.usages(f.CLIENT_AUTH), words="server auth"),
        "a path that is too long": through(root(path_length=0), words="path length"),
        "the same, with a self-issued CA": through(root(path_length=0), subject="root", words="path length"),
        "the same, deeper": deep(root(path_length=1), words="path length"),
        "an unknown critical extension": under(ROOT, UNKNOWN_CRITICAL, words="1.2.3.4"),
        "the same, in the root": under(root(UNKNOWN_CRITICAL), words="1.2.3.4"),
        "the same, in a leaf that is its own anchor": pinned(ROOT.leaf(UNKNOWN_CRITICAL)),
        "a critical key identifier": under(ROOT, f.key_id(b"a", TRUE), words="subjectKeyIdentifier"),
        "a critical key identifier in the root": under(root(f.key_id(b"a", TRUE))),
        "a critical authority key identifier": under(ROOT, f.authority_key_id(b"a", TRUE), words="critical"),
        "critical information access": under(ROOT, access, words="authorityInfoAccess"),
        "a relative CRL name": under(ROOT, f.extension("2.5.29.31", relative_crl), words="crlDistribution"),
        "an extension twice": through(ROOT, f.usages(), f.usages(), words="second copy"),
        "a policy twice": under(ROOT, f.policies(POLICY, POLICY), words="repeated"),
        "an extension named by a UUID": under(ROOT, f.extension(f"2.25.{2**100}", f.NULL), words="31 bits"),
        "a root whose TRUE is BER": under(root(critical=b"\x01\x01\x01")),
        "a negative serial": under(ROOT, serial=-5, words="negative serial"),
        "a negative serial in the intermediate": through(ROOT, serial=-5, words="negative serial"),
        "a negative serial in the root": under(root(serial=-5)),
        "a needless issuer that Go cannot parse": cross_signed("cross", serial=-5),
        "explicit EC parameters": under(ROOT, **p256(explicit=True), words="named_curve"),
        "explicit EC parameters in the root": under(root(**p256(explicit=True))),
        "a compressed point": under(ROOT, **p256(form=PublicFormat.CompressedPoint), words="compressed"),
        "a secp256k1 root": under(root(key=ec.generate_private_key(ec.SECP256K1()))),
        "an Ed448 root": under(root(key=ed448.Ed448PrivateKey.generate()), words="signature"),
        "an RSA-734 root": under(root(key=mersenne_rsa(607, 127)), words="1024 bits"),
        "a root with a key for PSS only": under(root(**pss_only()), salt=32, words="key that Go"),
        "an RSA-8676 intermediate": through(ROOT, key=mersenne_rsa(4253, 4423), words="8192"),
        "PSS with the longest salt": under(rsa_root, salt=LONGEST_SALT, words="salt of 222"),
        "the same, on the intermediate": through(rsa_root, salt=LONGEST_SALT, words="salt of 222"),
        "SHA-1": under(ROOT, digest="sha1", words="SHA-1"),
        "SHA-224": under(ROOT, digest="sha224", words="signature"),
        "an underscore in a PrintableString": under(ROOT, subject=f.name("a_b", f.PRINTABLE), words="string"),
        "a UniversalString": under(ROOT, subject=f.name(b"\0\0\0a", f.UNIVERSAL), words="type of string"),
        "a common name alone": under(ROOT, names=[], subject="localhost", host="localhost", words="its CN"),
        "another host": named(dns("example.com")),
        "an address as a DNS name": named(dns("127.0.0.1"), host="127.0.0.1"),
        "a bare wildcard": named(dns("*")),
        "a name with a last dot": named(dns("localhost.")),
        "a name that is not ASCII": under(ROOT, names=[LOOPBACK, dns("caf\u00e9.test")], words="ASCII"),
        "an address of 8 bytes": under(ROOT, names=[LOOPBACK, ip("10.0.0.0", "255.0.0.0")], words="length"),
        "a URI whose host has a last dot": under(
            ROOT, names=[LOOPBACK, uri("https://a.test./")], words="URI"
        ),
        "outside a domain": constrained(dns("example.org"), permit=[dns("example.com")], words=ruled_out),
        "the domain, for its subdomains": constrained(
            dns("a.test"), permit=[dns(".a.test")], words=ruled_out
        ),
        "an excluded domain": constrained(dns("b.a.test"), exclude=[dns("a.test")], words=ruled_out),
        "a wildcard over an exclusion": constrained(dns("*.a.test"), exclude=[dns("b.a.test")]),
        "every domain excluded": constrained(dns("a.test"), exclude=[dns("")], words=ruled_out),
        "outside a range": constrained(permit=[ip("10.0.0.0", "255.0.0.0")], words="127.0.0.1"),
        "only IPv6 permitted": constrained(permit=[ip("::", "::")], words=ruled_out),
        "a mask with a gap": constrained(permit=[ip("127.0.0.1", "255.0.0.255")]),
        "a constraint with a last dot": constrained(exclude=[dns("a.test.")]),
        "an empty set of constraints": constrained(),
        "outside a URI constraint": constrained(uri("spiffe://a.test/b"), permit=[uri("b.test")]),
        "a URN under a URI constraint": constrained(uri("urn:a:b"), exclude=[uri("b.test")]),
        "outside a mail constraint": constrained(email("a@a.test"), permit=[email("b.test")]),
        "a malformed name, constrained": constrained(dns("a..b"), exclude=[uri("b.test")], words=ruled_out),
        "a malformed mailbox, constrained": constrained(email("nobody"), exclude=[uri("b.test")]),
        "a critical directoryName constraint": constrained(permit=[DIRECTORY], words="directoryName"),
        "an intermediate's name outside a constraint": through(
            root(f.name_constraints(permit=[dns("a.test")])), f.alternative_names(dns("b.test"))
        ),
        "a required policy, left out": with_policies(POLICY, None, words="policy"),
        "a required policy, and another": with_policies(POLICY, OTHER_POLICY, words="policy"),
        "a required policy, with anyPolicy inhibited": with_policies(POLICY, ANY_POLICY, no_any),
        "a policy that the leaf requires": under(ROOT, REQUIRE_POLICY, words="policy"),
        "an indented bundle": bundled(lambda pem: b"  " + pem.replace(b"\n", b"\n  ")),
        "the first of two files with no newline": bundled(lambda pem: pem.rstrip() + middle.pem),
        "the second of two files with no newline": bundled(lambda pem: middle.pem.rstrip() + pem),
        "text after the last marker": bundled(lambda pem: pem.rstrip() + b" # root\n"),
        "a BOM": bundled(lambda pem: b"\xef\xbb\xbf" + pem),
        "CR for line ends": bundled(lambda pem: pem.replace(b"\n", b"\r")),
        "a form feed in the body": bundled(lambda pem: pem.replace(b"\nM", b"\n\fM")),
        "a header in the block": bundled(lambda pem: pem.replace(b"-\n", b"-\nComment: root\n\n", 1)),
        "TRUSTED CERTIFICATE": bundled(lambda pem: pem.replace(b" CERT", b" TRUSTED CERT")),
        "no padding": Case([unpadded.leaf()], unpadded.pem.replace(b"=", b"")),
        "bytes after the certificate": Case([ROOT.leaf()], f.block(ROOT.der + f.NULL)),
        "DER": Case([ROOT.leaf()], ROOT.der),
    }


def not_judged():
    """We call each uncertain. The API server takes the first three."""
    return {
        "a mapped policy": with_policies(POLICY, OTHER_POLICY, mapping(POLICY, OTHER_POLICY)),
        "a quoted mailbox, constrained": constrained(email('"a b"@a.test'), permit=[email("a.test")]),
        "a URI with a user": under(ROOT, names=[LOOPBACK, uri("https://me@a.test/")]),
        "a policy that was mapped away": with_policies(POLICY, POLICY, mapping(POLICY, OTHER_POLICY)),
        "a URI with a space in its host": under(ROOT, names=[LOOPBACK, uri("https://a b/")]),
    }


def not_published():
    """The API server takes these, and we do not publish them. docs/concepts.md gives the reason for each."""
    return {
        "an RSA-1024 leaf": under(ROOT, key="rsa-1024", words="too weak"),
        "an RSA-1024 intermediate": through(ROOT, key="rsa-1024", words="too weak"),
        "a needless SHA-1 cross-certificate": cross_signed("cross", digest="sha1"),
        "a needless expired cross-certificate, and no root": cross_signed("cross", end=-HOUR),
        "a key usage without signatures": under(ROOT, f.key_usage(0x04), words="digital signature"),
        "& in a PrintableString": under(ROOT, subject=f.name("R&D", f.PRINTABLE), words="UTF8String"),
        "the same, in the CA's name": under(root(subject=f.name("R&D", f.PRINTABLE)), words="its CA's"),
        "Latin-1 in a T61String": under(ROOT, subject=f.name(b"caf\xe9", f.T61), words="UTF8String"),
        "critical FALSE in the leaf": under(ROOT, f.key_id(b"a", FALSE), words="critical FALSE"),
        "critical FALSE in the intermediate": through(ROOT, critical=FALSE, words="critical FALSE"),
        "NULL parameters for ECDSA": under(ROOT, parameters=f.NULL, words="ECDSA signature algorithm"),
        "the same, in the intermediate": through(ROOT, parameters=f.NULL, words="Mbed TLS"),
        "an empty list of usages": under(ROOT, f.usages(), words="extension"),
        "a leaf whose date has a zone": under(ROOT, end=f.tlv(0x17, b"491231000000+0100"), words="date"),
    }
