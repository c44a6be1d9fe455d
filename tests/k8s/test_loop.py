"""The chart on a real cluster, from a pod to the verdict, the cordon and the message."""

import re
import shlex

import pytest

from tests.k8s.cluster import LAN, NODES
from tests.k8s.site import OURS, WATCHING, item, pod_spec
from tests.slurm.jobs import TIMEOUT_LINE, XID_79
from tests.support.postgres import Postgres
from tests.support.waiting import eventually

pytestmark = pytest.mark.k8s


def rank_of(pods, rank):
    [pod] = [pod for name, pod in pods.items() if name.startswith(f"train-{rank}-")]
    return pod["metadata"]["name"], pod["spec"]["nodeName"]


def pods_in_attempts(site, job):
    attempts = [item["spec"] for item in site.get(OURS, "jobattempts")]
    return [pod for a in attempts if a["job_id"] == job for pod, *_ in a["runs"].values()]


def leader(site):
    return site.get(OURS, "lease", "nccl-triage")["spec"]["holderIdentity"]


def test_a_stuck_rank_is_named_with_its_pod_and_node_though_the_siblings_are_deleted(site):
    site.job(site.namespace("stall"), "train --fault=stall --culprit=2")
    pod, node = rank_of(site.running("stall"), 2)

    eventually(lambda: pod not in site.pods("stall"), 180)
    [report] = eventually(lambda: site.reports("stall"))
    assert (report["cause"], report["confidence"]) == ("rank_stalled", "high")
    culprit = report["culpritRanks"], report["culpritPods"], report["culpritNodes"]
    assert culprit == ("2", [pod], [node])
    eventually(lambda: len(site.incident(report)["nodes_with_dumps"]) == 3)
    assert site.incident(report)["verdict"]["gaps"] == []
    [message] = eventually(lambda: site.messages("stall/train"))
    assert f"Rank 2 in pod {pod} on {node} was in load_batch (train.py:" in message
    assert site.cordoned() == []
    assert pod in site.kubectl("get", "triagereports", "--namespace=stall")
    assert "NcclTriage" in site.kubectl("describe", "job/train", "--namespace=stall")


def test_a_node_with_xid_79_is_cordoned_avoided_and_released_with_anothers_taint_intact(site):
    site.kubectl("taint", "node", "n2", "example.org/spot=yes:PreferNoSchedule")
    site.job(site.namespace("xid"), "await xid; exit 1", pods=1, node="n2")
    site.running("xid", 1)
    site.log_in_kernel("n2", XID_79)
    assert eventually(site.cordoned) == ["n2"]
    assert site.phases("xid") == ["Running"]
    site.let_go("xid")

    [report] = eventually(lambda: site.reports("xid"))
    assert (report["cause"], report["suspectNodes"]) == ("hardware_fault", ["n2"])
    assert "away from n2" in eventually(lambda: site.messages("xid/train"))[0]
    eventually(lambda: "Xid 79 during job xid/train" in site.kubectl("get", "quarantinednodes"))
    wants_n2 = pod_spec("true") | {"nodeSelector": {"kubernetes.io/hostname": "n2"}}
    site.create(item("v1", "Pod", "next", wants_n2, "xid"))
    eventually(lambda: "Unschedulable" in str(site.pods("xid")["next"]["status"]))

    assert [entry["state"] for entry in site.triage("quarantine", "release", "n2")] == ["released"]
    eventually(lambda: site.pods("xid")["next"]["status"]["phase"] == "Succeeded")
    node = site.get("node", "n2")
    assert [taint["key"] for taint in node["spec"]["taints"]] == ["example.org/spot"]
    assert "nccl-triage" not in str(node["metadata"]["annotations"])
    eventually(lambda: not site.get("quarantinednodes"))
    site.kubectl("taint", "node", "n2", "example.org/spot-")


def test_every_node_is_heard_and_one_with_no_job_is_cordoned_for_a_fatal_fault(site):
    def nodes():
        keys = ("name", "status", "agent", "kernel_log_readable")
        return [tuple(node[key] for key in keys) for node in site.triage("nodes")]

    def pods_on_n3():
        chosen = "--field-selector=spec.nodeName=n3,status.phase=Running"
        return {pod["metadata"]["namespace"] for pod in site.get("pods", "-A", chosen)}

    eventually(lambda: nodes() == [(node, "ok", True, True) for node in NODES])
    assert all(node["last_heard"] for node in site.triage("nodes"))
    eventually(lambda: pods_on_n3() == {"nccl-triage"})

    site.triage("token", "revoke", "node", "n3")  # The agent gets a new one as it is refused.
    site.log_in_kernel("n3", XID_79)
    assert eventually(site.cordoned) == ["n3"]
    assert "Xid 79" in site.get("node", "n3")["metadata"]["annotations"]["nccl-triage/reason"]
    eventually(lambda: [text for text in site.messages("Xid 79", "C-ADMINS") if "n3" in text])

    site.triage("quarantine", "release", "n3")
    eventually(lambda: site.cordoned() == [] and not site.triage("quarantine", "list"))


def test_an_uncordon_just_after_a_reboot_is_reversed_once_and_the_next_one_wins(site):
    site.triage("quarantine", "add", "n3", "--reason=bad GPU")
    # The nodes share this machine's boot id, so it is the remembered one that is changed.
    site.kubectl("annotate", "--overwrite", "node", "n3", "nccl-triage/boot-id=earlier")
    site.kubectl("uncordon", "n3")
    eventually(lambda: site.messages("just after a reboot", "C-ADMINS"))
    assert site.cordoned() == ["n3"]

    site.kubectl("uncordon", "n3")
    eventually(lambda: not site.triage("quarantine", "list"))
    assert site.cordoned() == [] and "taints" not in site.get("node", "n3")["spec"]


def test_anothers_cordon_is_neither_taken_over_nor_lifted(site):
    site.kubectl("cordon", "n3")
    [entry] = site.triage("quarantine", "add", "n3", "--reason=bad GPU")
    site.triage("quarantine", "release", "n3")
    assert (entry["state"], site.cordoned()) == ("held_by_other", ["n3"])
    site.kubectl("uncordon", "n3")


def test_a_restart_in_place_gives_two_incidents(site):
    script = (
        "echo >>/dev/shm/runs; run=$(wc -l </dev/shm/runs)\n"
        "[ $run -gt 2 ] || train --fault=branch --culprit=$run"
    )
    site.job(site.namespace("restart"), script, restart="OnFailure", retries=20)
    eventually(lambda: site.phases("restart") == ["Succeeded"] * 3, 240)

    def found():
        return [(r["restart"], r["cause"], r["culpritRanks"]) for r in site.reports("restart")]

    eventually(lambda: len(found()) >= 2)
    assert found() == [(0, "collective_mismatch", "1"), (1, "collective_mismatch", "2")]


def test_nothing_is_lost_when_the_operator_and_the_agents_are_dead_through_the_hang(site):
    site.job(
        site.namespace("outage", "privileged"), "await outage; train --fault=stall --culprit=1"
    )
    pod, _ = rank_of(site.running("outage"), 1)
    eventually(lambda: len(pods_in_attempts(site, "outage/train")) == 3)
    ours = "nccl-triage k8s (agent|operator)"
    site.signal("STOP", ours)
    site.let_go("outage")
    eventually(
        lambda: site.phases("outage").count("Failed") and pod not in site.pods("outage"), 180
    )
    eventually(lambda: not list(site.root.glob(f"n?/log/pods/outage_{pod}_*/*/*.log")))
    site.signal("KILL", ours)

    [report] = eventually(lambda: site.reports("outage"), 180)
    assert (report["cause"], report["culpritPods"]) == ("rank_stalled", [pod])
    assert site.incident(report)["verdict"]["gaps"] == []
    assert len(eventually(lambda: site.messages("outage/train"))) == 1


def test_a_stuck_pod_that_came_and_went_while_the_operator_was_dead_is_still_named(site):
    site.kubectl("cordon", *NODES)  # The webhook sees the pods, and the operator sees none run.
    try:
        site.job(site.namespace("unseen"), "train --fault=stall --culprit=1")
        eventually(lambda: site.phases("unseen") == ["Pending"] * 3)
        site.signal("STOP", "nccl-triage k8s operator")
    finally:
        site.kubectl("uncordon", *NODES)
    try:
        pod, node = rank_of(site.running("unseen"), 1)
        eventually(lambda: pod not in site.pods("unseen"), 180)
    finally:
        site.signal("KILL", "nccl-triage k8s operator")

    def found():
        return [(r["cause"], r["culpritPods"], r["culpritNodes"]) for r in site.reports("unseen")]

    eventually(lambda: found() == [("rank_stalled", [pod], [node])], 180)
    assert pod not in pods_in_attempts(site, "unseen/train")
    assert len(eventually(lambda: site.messages(f"Rank 1 in pod {pod}"))) == 1
    assert len(site.messages("unseen/train")) == 1


def test_survivors_are_asked_to_dump_after_an_api_outage_and_a_change_of_leader(site):
    first = leader(site)
    with site.api_outage():
        assert site.kubectl("get", "nodes", check=False) == ""
    eventually(lambda: site.kubectl(OURS, "delete", "pod", first, "--wait=false", check=False))
    eventually(lambda: leader(site) != first)
    # The shell stands in for Flight Recorder's pipe, which only NCCL has.
    script = """
        pipe=$TORCH_NCCL_DEBUG_INFO_PIPE_FILE$RANK.pipe; mkfifo $pipe; exec 3<>$pipe
        if [ $RANK = 0 ]; then await pipe; cat /samples/stuck-loader/job.log; fi
        read -r asked <&3
        for rank in $RANK $([ $RANK = 0 ] && echo 3); do
            cp /samples/stuck-loader/nccl_trace_rank_$rank $TORCH_FR_DUMP_TEMP_FILE$rank
        done
        echo asked; await end; exit 1
    """
    site.job(site.namespace("pipe"), script)
    pods = site.running("pipe")
    site.let_go("pipe")
    eventually(lambda: all("asked" in site.kubectl("logs", "-n", "pipe", pod) for pod in pods))
    site.let_go("end")

    [report] = eventually(lambda: site.reports("pipe"))
    assert (report["cause"], report["culpritPods"]) == ("rank_stalled", [rank_of(pods, 2)[0]])


def test_healthy_and_deleted_jobs_are_silent_and_a_hostile_spool_exposes_nothing(site):
    site.job(site.namespace("healthy"), "echo fine", pods=1, node="n3")
    lost = "echo '[rank0]: RuntimeError: Connection closed by peer [10.79.1.2]:1'; sleep 600"
    site.job(site.namespace("deleted"), lost, pods=1, node="n3")
    (site.root / "n3/lib/nccl-triage/secret").write_text("ROOTS-SECRET")
    script = f"""
        at=$TORCH_FR_DUMP_TEMP_FILE
        ln -s /var/lib/nccl-triage/secret ${{at}}0; mkfifo ${{at}}1; truncate -s 9G ${{at}}2
        ln -s /var/lib/nccl-triage/secret ${{TORCH_NCCL_DEBUG_INFO_PIPE_FILE}}0.pipe
        mkdir -p ${{at}}3/deep; echo rubbish >${{at}}4
        {TIMEOUT_LINE}; echo '{XID_79}'; await hostile; exit 1
    """
    site.job(site.namespace("hostile", "privileged", "user2"), script, pods=1, node="n3")
    for namespace in ("deleted", "hostile"):
        site.running(namespace, 1)
    site.kubectl("delete", "job/train", "--namespace=deleted", "--cascade=foreground")
    site.let_go("hostile")

    [report] = eventually(lambda: site.reports("hostile"))
    gaps = {gap["what"][-1]: gap["why"] for gap in site.incident(report)["verdict"]["gaps"]}
    assert [gaps[rank] for rank in "013"] == ["it is not a regular file"] * 3
    assert "larger than" in gaps["2"] and "neither a pickle" in gaps["4"]
    assert (site.root / "n3/lib/nccl-triage/secret").read_text() == "ROOTS-SECRET"
    eventually(lambda: site.messages("hostile/train", "D-U2"))
    assert site.reports("healthy") == site.reports("deleted") == site.cordoned() == []


def test_a_restricted_namespace_gets_the_spool_and_keeps_its_own_values(site):
    spec = pod_spec(
        f"printenv TORCH_FR_BUFFER_SIZE; touch $TORCH_FR_DUMP_TEMP_FILE.x; {TIMEOUT_LINE}"
    )
    spec["containers"][0]["env"] = [{"name": "TORCH_NCCL_TRACE_BUFFER_SIZE", "value": "50"}]
    labels = {"nccl-triage/job": "plain"}
    site.create(
        item("v1", "Pod", "one", spec, site.namespace("strict", "restricted"), labels=labels)
    )

    [report] = eventually(lambda: site.reports("strict"))
    assert (report["job"], report["cause"]) == ("plain", "undetermined")
    logged = site.kubectl("logs", "--namespace=strict", "one")
    assert "50" in logged.split() and "touch" not in logged


def test_pods_that_are_lost_with_their_node_are_no_cancel(site):
    site.job(site.namespace("lost"), "await lost; exit 1")
    site.running("lost")
    kubelet = "^kubelet .* n3.conf"
    site.signal("STOP", kubelet)
    try:
        site.let_go("lost")
        [report] = eventually(lambda: site.reports("lost"), 240)
    finally:
        site.signal("CONT", kubelet)
    assert (report["cause"], report["blame"]) == ("rank_died", "machine")
    assert (report["suspectNodes"], site.cordoned()) == (["n3"], [])
    eventually(lambda: site.kubectl("get", "nodes").count(" Ready ") == 3)
    eventually(lambda: not site.get("node", "n3")["spec"].get("taints"))


def test_nothing_of_ours_may_change_a_jobs_pod_and_only_an_agent_gets_a_nodes_token(site):
    for account in ("operator", "agent"):
        who = f"--as=system:serviceaccount:nccl-triage:nccl-triage-{account}"
        of_jobs = [f"{verb} pods --namespace=default" for verb in ("patch", "create", "delete")]
        for right in (*of_jobs, f"patch pods {OURS}", f"get secrets {OURS}"):
            assert site.kubectl("auth", "can-i", *right.split(), who, check=False) == "no"
    token = site.kubectl(OURS, "create", "token", "default", "--audience=nccl-triage")
    ask = (
        "import requests, sys\n"
        "url = 'https://nccl-triage-operator.nccl-triage.svc/node-token'\n"
        "answer = requests.post(url, json={'token': sys.argv[1]}, verify='/run/tls/ca.crt')\n"
        "print(answer.status_code)"
    )
    assert (
        site.kubectl(OURS, "exec", "ds/nccl-triage-agent", "--", "python3", "-c", ask, token)
        == "403"
    )


def test_an_upgrade_that_would_restart_replicas_one_by_one_says_what_to_run_first(site):
    rolling = '{"spec": {"strategy": {"type": "RollingUpdate"}}}'
    site.kubectl(OURS, "patch", "deploy/nccl-triage", "--type=merge", f"--patch={rolling}")
    with pytest.raises(AssertionError, match="must restart together") as refusal:
        site.install(*WATCHING)
    site.run(*shlex.split(re.search("first run: (kubectl .*')", str(refusal.value))[1]))
    assert site.get(OURS, "deploy/nccl-triage")["spec"]["strategy"] == {"type": "Recreate"}


def test_an_upgrade_to_two_replicas_postgresql_and_tls_keeps_the_secrets_and_loop(site, tmp_path):
    def secrets():
        return [
            secret["data"] for secret in site.get(OURS, "secrets", "nccl-triage", "nccl-triage-tls")
        ]

    before = secrets()
    with Postgres(["nsenter", f"--target={site.init}", "--net"], LAN) as postgres:
        url = postgres.new_database(tmp_path / "url").read_text()
        site.kubectl(OURS, "create", "secret", "generic", "database", f"--from-literal=url={url}")
        site.install(
            *WATCHING,
            *("--set=databaseSecret=database", "--set=service.replicas=2"),
            *("--set=agent.kernelLog=/dev/kmsg", "--set=settings.policy.strikes=4"),
            "--set=service.tls=true",  # With a certificate that the chart makes.
        )
        site.job(site.namespace("upgraded"), f"await upgraded; {TIMEOUT_LINE}; exit 1", pods=1)
        site.running("upgraded", 1)
        site.let_go("upgraded")
        [report] = eventually(lambda: site.reports("upgraded"))
        assert len(eventually(lambda: site.messages("upgraded/train"))) == 1
        stored = postgres.ask("test0", "SELECT job_id, cause FROM attempts WHERE is_incident")
        assert ("upgraded/train", report["cause"]) in stored
    assert secrets() == before
    read_kmsg = "from triage.node.host.kmsg import *; print(end_of_log(Path('/dev/kmsg')).inode)"
    assert (
        site.kubectl(OURS, "exec", "ds/nccl-triage-agent", "--", "python3", "-c", read_kmsg) == "0"
    )


def test_pods_start_with_the_webhook_down_or_uninstalled(site):
    def starts(name):
        site.create(
            item("v1", "Pod", name, pod_spec("true"), "last", labels={"nccl-triage/job": name})
        )
        return eventually(lambda: site.pods("last")[name]["status"]["phase"] == "Succeeded")

    site.namespace("last")
    site.kubectl(OURS, "scale", "deploy/nccl-triage-operator", "--replicas=0")
    eventually(
        lambda: not site.get(OURS, "pods", "--selector=app.kubernetes.io/component=operator")
    )
    assert starts("webhook-down")
    site.run("helm", "uninstall", "nccl-triage", OURS)
    assert starts("uninstalled") and site.get("mutatingwebhookconfigurations") == []
