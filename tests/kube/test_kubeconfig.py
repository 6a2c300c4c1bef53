import pytest
import yaml

from reloader.errors import ConfigError
from reloader.kube.kubeconfig import default_loader, kubeconfig_loader
from tests.harness.certs import b64


def document(user=None, name="c", **cluster):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": f"of-{name}"}}],
        "clusters": [{"name": name, "cluster": {"server": "https://api:6443/"} | cluster}],
        "users": [{"name": name, "user": user or {"token": "hunter2"}}],
    }


async def load(folder, *documents, encoding="utf-8"):
    paths = [folder / f"config-{index}" for index in range(len(documents))]
    for path, each in zip(paths, documents, strict=True):
        if each is not None:
            path.write_text(each if isinstance(each, str) else yaml.safe_dump(each), encoding)
    return await kubeconfig_loader(":".join(map(str, paths)), "KUBECONFIG")()


async def test_the_first_file_wins_and_absent_or_empty_ones_are_passed_over(tmp_path):
    credentials = await load(
        tmp_path, None, "", {"current-context": "b"}, document(name="a"), document(name="b")
    )

    assert (credentials.namespace, credentials.server) == ("of-b", "https://api:6443")
    assert credentials.authorization == "Bearer hunter2"
    assert "hunter2" not in repr(credentials)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_files_are_found_beside_the_kubeconfig_as_windows_saved_it(tmp_path, ca, encoding):
    ca.write(tmp_path / "pki")
    (tmp_path / "token").write_text("from-file\r\n", "utf-8-sig")
    user = {"tokenFile": "token", "client-certificate": "pki/tls.crt", "client-key-data": b64(ca.key_pem)}

    credentials = await load(
        tmp_path, document(user, **{"certificate-authority": "pki/tls.crt"}), encoding=encoding
    )

    assert credentials.authorization == "Bearer from-file"
    assert [each.der for each in credentials.ca] == [ca.der]
    assert credentials.pair.leaf == ca.parsed


async def test_a_running_command_keeps_its_context_for_as_long_as_that_exists(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text(yaml.safe_dump(document(name="a")))
    second.write_text(yaml.safe_dump(document(name="b")))
    loader = kubeconfig_loader(f"{first}:{second}", "KUBECONFIG")
    await loader()

    first.write_text(yaml.safe_dump(document(name="a") | {"current-context": "b"}))
    assert (await loader()).namespace == "of-a"

    first.write_text(yaml.safe_dump(document(name="renamed")))
    assert (await loader()).namespace == "of-renamed"


async def test_a_context_is_never_passed_over_for_the_pod(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))

    with pytest.raises(ConfigError, match=r"^--context: cannot read .*/\.kube/config"):
        await default_loader(context="staging")()


async def test_a_token_file_takes_over_from_the_token_when_it_appears(tmp_path):
    content = document({"token": "inline", "tokenFile": "token"})
    credentials = await load(tmp_path, content)
    assert (credentials.authorization, credentials.sources_changed()) == ("Bearer inline", False)

    (tmp_path / "token").write_text("from-file")

    assert credentials.sources_changed()
    assert (await load(tmp_path, content)).authorization == "Bearer from-file"


async def test_no_credential_travels_over_plain_http(tmp_path):
    assert (await load(tmp_path, document(server="http://127.0.0.1:8001"))).authorization is None


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot read"),
        ("", "no current-context"),
        ("just words hunter2", "is not a kubeconfig"),
        ("users:\n- token: hunter2: [", "not valid YAML at line 2"),
        ("```yaml\nkind: Config\n```", "at line 1; remove the ``` lines"),
        ("kind: Config\nusers:\N{NO-BREAK SPACE}[]\nclusters: []", "no-break spaces"),
        *(
            (f"kind: Config\nusers: !!{value}", "not valid YAML at line 2")
            for value in ("float", "int ''", "int hunter2", "bool hunter2", "binary \u00e9", "int {a: 1}")
        ),
        pytest.param("[" * 101 + "]" * 101, "nests deeper than 100 levels", id="deep brackets"),
        pytest.param("---\n---\n" + "- " * 400_000, "nests deeper than 100 levels", id="deep dashes"),
        (document({"tokenFile": "absent"}), "cannot read .*absent"),
        (document({"exec": {"command": "login", "interactiveMode": "never"}}), "one of Never, IfAvailable"),
        (document() | {"clusters": []}, "no cluster named 'c'"),
        (document(server=""), "not a plain URL"),
        (document(server="https://me:hunter2@api"), "not a plain URL"),
        (document(**{"insecure-skip-tls-verify": True}), "insecure-skip-tls-verify is refused"),
        (document(**{"certificate-authority-data": "hunter2!"}), "not base64"),
        (document({"token": "hunter2\nX-Injected: 1"}), "not one line"),
        (document(**{"insecure-skip-tls-verify": "false"}), "neither true nor false"),
        (document({"token": "hunter2", "as": "someone"}), "impersonation"),
        (document({"token": "hunter2", "as-groups": ["a"]}), "needs a user in `as`"),
        (document({"token": "hunter2", "as": "a\r\nb: c"}), "one line for each name"),
        (document({"token": "hunter2", "as": "a", "as-groups": "b"}), "must be a list"),
        (document({"client-key-data": b64(b"hunter2")}), "client-key"),
    ],
)
async def test_a_bad_kubeconfig_is_explained_and_never_quoted(tmp_path, content, words):
    with pytest.raises(ConfigError, match=f"^KUBECONFIG: .*{words}") as failure:
        await load(tmp_path, content)
    assert "hunter2" not in str(failure.value)
