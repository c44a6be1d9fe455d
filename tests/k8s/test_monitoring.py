"""The ServiceMonitor, the alert rules and the dashboard. These need no cluster."""

import json
import re
import subprocess

import pytest
import yaml

from tests.k8s.helm import needs_helm, render
from tests.k8s.images import CACHE
from tests.k8s.site import CHART
from triage.service.context import Context
from triage.service.web.metrics import Metrics
from triage.settings.schema import Settings

PROMTOOL = CACHE / "prometheus/usr/bin/promtool"
RULES = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"

needs_promtool = pytest.mark.skipif(
    not PROMTOOL.exists(), reason="promtool is not installed; `make test` installs it"
)

NODE = '{cluster="c", node="n1"}'
# For each alert: a series, and its values for two hours when all is well and when it is not.
CASES = {
    "NcclTriageDown": ("messages_waiting", "0x120", "0 stale"),
    "NcclTriageControllerSilent": ('controller_silence_seconds{cluster="c"}', "15x120", "0+60x120"),
    "NcclTriageRequestsFail": ('responses_total{status="503"}', "7x120", "0+1x120"),
    "NcclTriageAnalysisLate": ("analysis_delay_seconds", "2x120", "0+60x120"),
    "NcclTriageMessagesWaiting": ("messages_waiting", "0x110 1x10", "1x120"),
    "NcclTriageNodeSilent": (f"node_silent{NODE}", "0x120", "1x120"),
    "NcclTriageKernelLogUnreadable": (f"node_kernel_log_readable{NODE}", "1x120", "0x120"),
    "NcclTriageNodeTokenRefused": (f"node_token_refused{NODE}", "0x120", "1x120"),
    "NcclTriageSpoolWaiting": (f"node_spool_waiting{NODE}", "0x110 1x10", "3x120"),
    "NcclTriageQuarantineProposed": ('quarantines{state="proposed"}', "1x60 stale", "1x120"),
}


def rules():
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    return group["rules"]


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def promtool(*arguments):
    done = subprocess.run([PROMTOOL, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_metric_that_is_named_is_one_that_the_service_exports(tmp_path):
    metrics = Metrics(Context(Settings(service={"data_dir": tmp_path})))
    exported = {
        f"{family.name}_total" if family.type == "counter" else family.name
        for family in metrics.registry.collect()
    }
    for query in [rule["expr"] for rule in rules()] + dashboard_queries():
        named = set(re.findall(r"nccl_\w+", query))
        assert named and named <= exported, query


@needs_promtool
def test_each_alert_fires_for_its_trouble_and_not_otherwise(tmp_path):
    assert list(CASES) == [rule["alert"] for rule in rules()]
    tests = []
    for alert, (series, well, unwell) in CASES.items():
        firing = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        for values, count in ((well, 0), (unwell, 1)):
            expected = [{"labels": "{}", "value": count}]
            test = {
                "interval": "1m",
                "input_series": [{"series": f"nccl_triage_{series}", "values": values}],
                "promql_expr_test": [{"expr": firing, "eval_time": "2h", "exp_samples": expected}],
            }
            tests.append(test)
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("check", "rules", RULES)
    promtool("test", "rules", tmp_path / "test.json")


@needs_promtool
def test_the_dashboards_queries_are_promql(tmp_path):
    recorded = [{"record": f"q{i}", "expr": query} for i, query in enumerate(dashboard_queries())]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "g", "rules": recorded}]}))
    promtool("check", "rules", tmp_path / "rules.json")


@needs_helm
@pytest.mark.parametrize("tls", [False, True])
def test_the_three_are_added_on_request_and_the_monitor_finds_the_service(tls):
    wanted = {"serviceMonitor": True, "rules": True, "dashboard": True, "labels": {"release": "p"}}
    without = render({"service": {"tls": tls}})
    objects = render({"service": {"tls": tls}, "monitoring": wanted})
    added = {kind: each for (kind, name), each in objects.items() if (kind, name) not in without}
    labels = {kind: each["metadata"]["labels"]["release"] for kind, each in added.items()}
    assert labels == {"ServiceMonitor": "p", "PrometheusRule": "p", "ConfigMap": "p"}
    assert added["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())
    assert added["ConfigMap"]["data"] == {"nccl-triage.json": DASHBOARD.read_text()}

    monitor, service = added["ServiceMonitor"]["spec"], objects["Service", "nccl-triage"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    [endpoint], [port] = monitor["endpoints"], service["spec"]["ports"]
    assert endpoint["port"] == port["name"] == endpoint["scheme"] == ("https" if tls else "http")
    if tls:
        assert ("Secret", endpoint["tlsConfig"]["ca"]["secret"]["name"]) in objects
