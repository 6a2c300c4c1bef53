"""A webhook behind a sidecar with the trust gate on."""

from tests.harness.certs import new_ca
from tests.harness.cluster import documented_rules, rule
from tests.harness.waiting import free_port, until
from tests.harness.webhook import Registration, Webhook


def read_rule(path):
    """The documented rule: list and watch that one object."""
    _, _, group, _, resource, name = path.split("/")
    return rule(group, resource, "list watch", names=name)


def may_read(namespace, path):
    return namespace.kubeconfig(cluster_rules=[read_rule(path)])


def holds(running, reason):
    running.reports("names", "webhook", held=True, reason=reason)
    running.shows("reloader_held", 1, name="webhook")


class Gated:
    """One Secret, which is overwritten in place, so that a pair which leaves the disk is in no Secret."""

    def __init__(self, namespace, sidecar, stack, ca=None, leaf=None):
        self.namespace, self._sidecar, self._stack = namespace, sidecar, stack
        self.ca, self.port = ca or new_ca(), free_port()
        self.registration = Registration(namespace, self.port, ca_bundle=self.ca.pem)
        self.leaf = self.write(leaf or self.ca.issue())

    def write(self, leaf):
        self.namespace.put_secret("webhook", leaf.files)
        return leaf

    def start(self, *arguments, may_read=None, rules=None, cluster_rules=None, server=None, **settings):
        """Start a sidecar as in a pod, under the documented RBAC."""
        namespace = self.namespace
        paths = [self.registration.path] if may_read is None else may_read
        cluster_rules = [read_rule(path) for path in paths] if cluster_rules is None else cluster_rules
        self.account = namespace.account(rules or documented_rules(), cluster_rules)
        token, self.pod = namespace.pod_token(self.account)
        kubeconfig = namespace.kubeconfig(user={"token": token}, server=server or namespace.cluster.url)
        defaults = {"secret": "webhook", "trust": self.registration.reference, "KUBECONFIG": kubeconfig}
        self.running = self._sidecar(*arguments, **defaults | settings)
        return self.running

    def serve(self, **settings):
        """Start the sidecar and the server, and wait until the API server calls it."""
        running = self.start(**settings).wait_ready()
        self._stack.enter_context(Webhook(running.directory, self.port))
        self.registration.wait_in_force()
        return running

    def hold_a_stranger(self):
        stranger = self.write(new_ca("stranger").issue())
        holds(self.running, "untrusted")
        return stranger

    def replace_everything(self):
        """The caBundle's CA, and then the leaf."""
        ca = new_ca()
        self.registration.trust(ca)
        return self.write(ca.issue())

    def events(self):
        listed = self.namespace.cluster.get(f"{self.namespace.path}/events")["items"]
        return [each for each in listed if each["involvedObject"]["name"] == self.pod]

    def event(self, reason):
        """Wait for an Event on the pod."""
        return until(
            lambda: [each for each in self.events() if each["reason"] == reason], f"an Event {reason}"
        )[0]
