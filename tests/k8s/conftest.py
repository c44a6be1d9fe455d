import pytest

from tests.k8s.site import HEALING, OURS, WATCHING, running_site


@pytest.fixture(scope="package")
def cluster():
    """One cluster serves all of these tests, whatever is installed on it."""
    with running_site() as site:
        yield site


@pytest.fixture
def cluster_for_one_test(cluster):
    yield cluster
    ours = "--selector=app.kubernetes.io/name=nccl-triage"
    print(cluster.kubectl(OURS, "logs", ours, "--prefix", "--tail=25", check=False))  # on failure
    print(cluster.kubectl("get", "pods,triagereports", "--all-namespaces", "--output=wide"))
    cluster.kubectl("delete", "jobs", "--all", "--all-namespaces", "--wait=false")


@pytest.fixture
def site(cluster_for_one_test):
    """The cluster, with the chart installed by Helm."""
    if not cluster_for_one_test.is_installed():
        cluster_for_one_test.install(*WATCHING, *HEALING)
    return cluster_for_one_test
