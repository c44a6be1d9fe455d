"""The chart as Helm renders it. These need no cluster."""

import base64
import json
import shutil
import tomllib

import pytest
import yaml

from k8s_operator.values_schema import values_schema
from tests.k8s.certificates import HOSTS
from tests.k8s.helm import needs_helm, render, template
from tests.k8s.site import CHART
from triage.settings.schema import Settings

pytestmark = needs_helm

CA = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
OWN_SECRET = {"secret": "own-tls", "caBundle": CA}
WEBHOOK = ("MutatingWebhookConfiguration", "nccl-triage")
EVERYTHING = {
    "signingSecret": "signing",
    "service": {"tls": True},
    "monitoring": {"serviceMonitor": True, "rules": True, "dashboard": True},
}


def mounted_secrets(objects):
    pods = [
        each["spec"]["template"] for each in objects.values() if "template" in each.get("spec", {})
    ]
    volumes = [volume for pod in pods for volume in pod["spec"]["volumes"]]
    return {volume["secret"]["secretName"] for volume in volumes if "secret" in volume}


def settings_in(objects):
    return Settings(**tomllib.loads(objects["ConfigMap", "nccl-triage"]["data"]["config.toml"]))


@pytest.mark.parametrize("certificate", [OWN_SECRET, {"certManager": True}])
def test_two_renderings_are_equal_and_hold_no_secret(certificate):
    values = EVERYTHING | {"certificate": certificate}
    objects = render(values)
    assert objects == render(values)
    assert "Secret" not in {kind for kind, _ in objects}


def test_no_replica_of_the_service_serves_on_beside_those_that_replace_it():
    shared = {"databaseSecret": "database", "volume": {"accessMode": "ReadWriteMany"}}
    for values in ({}, shared):
        deployment = render(values)["Deployment", "nccl-triage"]
        assert deployment["spec"]["strategy"] == {"type": "Recreate"}


def test_existing_secrets_are_mounted_and_the_webhook_trusts_their_ca():
    objects = render(EVERYTHING | {"certificate": OWN_SECRET})
    assert mounted_secrets(objects) == {"signing", "own-tls"}
    [webhook] = objects[WEBHOOK]["webhooks"]
    assert base64.b64decode(webhook["clientConfig"]["caBundle"]).decode() == CA


def test_cert_manager_is_asked_for_both_names_from_a_ca_that_outlasts_them():
    objects = render(EVERYTHING | {"certificate": {"certManager": True}})
    ours = objects["Certificate", "nccl-triage"]["spec"]
    assert ours["dnsNames"] == HOSTS
    assert mounted_secrets(objects) == {"signing", ours["secretName"]}
    issuer = objects["Issuer", ours["issuerRef"]["name"]]["spec"]
    ca = objects["Certificate", "nccl-triage-ca"]["spec"]
    assert issuer == {"ca": {"secretName": ca["secretName"]}}
    assert objects["Issuer", ca["issuerRef"]["name"]]["spec"] == {"selfSigned": {}}
    annotations = objects[WEBHOOK]["metadata"]["annotations"]
    assert annotations == {"cert-manager.io/inject-ca-from": "nccl-triage/nccl-triage"}
    assert "caBundle" not in objects[WEBHOOK]["webhooks"][0]["clientConfig"]


def test_the_sites_own_issuer_is_used_alone():
    issuer = {"kind": "ClusterIssuer", "name": "site"}
    objects = render({"certificate": {"certManager": True, "issuerRef": issuer}})
    [ours] = [each for each in objects.values() if each["apiVersion"] == "cert-manager.io/v1"]
    assert ours["spec"]["issuerRef"] == issuer


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("slackSecert=slack", "slackSecert"),
        ("agent.kernellog=/dev/kmsg", "kernellog"),
        ("image.pullPolicy=never", "pullPolicy"),
        ("operator.resources.limit.cpu=1", "limit"),
        ("operator.resources.limits.memory=1GB", "memory"),
        ("service.replicas=two", "replicas"),
        ("settings.capture_stack=true", "capture_stack"),
        ("settings.old_torch=maybe", "old_torch"),
        ("settings.node.heartbeat=5", "heartbeat"),
        ("settings.policy.mode=obsrve", "mode"),
        ("settings.policy.strikes=1", "strikes"),
        ("settings.policy.strike_luck=low", "strike_luck"),
        ("settings.service.public_url=triage.example.org", "public_url"),
        ("settings.service.port=9000", "port"),
        ("settings.capture_stacks=2", "capture_stacks"),
        ("certificate.secret=own-tls", "needs certificate.caBundle"),
        ("certificate.secret=nccl-triage-tls", "another name"),
        ("certificate.secret=own-tls,certificate.certManager=true", "either"),
        ("certificate.issuerRef.name=site", "needs certificate.certManager"),
    ],
)
def test_a_wrong_key_or_value_is_refused_by_name(option, named):
    done = template({}, f"--set={option}")
    assert done.returncode == 1 and named in done.stderr


def test_every_setting_is_accepted_at_its_default():
    defaults = Settings().model_dump(mode="json", exclude_none=True)
    assert settings_in(render({"settings": defaults})).policy == Settings().policy


@pytest.mark.parametrize(
    "option",
    [
        "--set-string=operator.replicas=1",
        "--set=settings.policy.mode=null",
        "--set=settings.slack=null",
        "--set=settings=null",
        "--set=global=null",
        "--set=agent.nodeSelector=null",
        "--set=service.resources.limits.cpu=null",
        "--set=settings.old_torch=0",
    ],
)
def test_a_null_or_a_quoted_number_is_accepted_and_changes_no_setting(option):
    assert settings_in(render({}, option)) == settings_in(render({}))


def test_a_fraction_is_accepted_though_set_makes_text_of_it():
    objects = render({}, "--set=settings.policy.max_quarantined_share=0.25")
    assert settings_in(objects).policy.max_quarantined_share == 0.25


def test_the_values_of_release_0_1_are_enough_as_reuse_values_has_them(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((chart / "values.yaml").read_text())
    del values["signingSecret"], values["certificate"], values["monitoring"]
    del values["service"]["tls"]
    (chart / "values.yaml").write_text(json.dumps(values))
    objects = render({}, chart=chart)
    assert objects.keys() == render({}).keys()
    assert mounted_secrets(objects) == {"nccl-triage", "nccl-triage-tls"}


def test_the_schema_is_up_to_date():
    stored = json.loads((CHART / "values.schema.json").read_text())
    command = f"python -m k8s_operator.values_schema >{CHART}/values.schema.json"
    assert stored == values_schema(), f"run: {command}"


def agents_rights(values):
    agent = {"kernelLog": "/var/log/kern.log"} | values.get("agent", {})
    pod = render(values | {"agent": agent})["DaemonSet", "nccl-triage-agent"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    security = container["securityContext"]
    [volumes] = [mount for mount in container["volumeMounts"] if mount["name"] == "pods"]
    return {
        "hostPID": pod["spec"].get("hostPID", False),
        "capabilities": security["capabilities"]["add"],
        "AppArmor": security.get("appArmorProfile"),
        "writes in pods' volumes": not volumes["readOnly"],
    }


USUAL_RIGHTS = {
    "hostPID": False,
    "capabilities": ["CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID"],
    "AppArmor": None,
    "writes in pods' volumes": False,
}
RIGHTS_FOR_STACKS = USUAL_RIGHTS | {
    "hostPID": True,
    "capabilities": [*USUAL_RIGHTS["capabilities"], "SYS_PTRACE"],
    "AppArmor": {"type": "Unconfined"},
}
RIGHTS_FOR_WATCHING = RIGHTS_FOR_STACKS | {"writes in pods' volumes": True}


@pytest.mark.parametrize(
    ("values", "rights"),
    [
        ({}, USUAL_RIGHTS),
        ({"settings": None, "agent": {"readStacks": None}}, USUAL_RIGHTS),
        ({"settings": {"watch_jobs": "off"}}, USUAL_RIGHTS),
        ({"agent": {"readStacks": True}}, RIGHTS_FOR_STACKS),
        ({"settings": {"watch_jobs": True}}, RIGHTS_FOR_WATCHING),
        ({"settings": {"watch_jobs": "Yes"}}, RIGHTS_FOR_WATCHING),
        ({"settings": {"watch_jobs": 1}}, RIGHTS_FOR_WATCHING),
    ],
)
def test_the_agent_may_see_processes_only_when_that_is_asked_for(values, rights):
    assert agents_rights(values) == rights


def test_the_rights_to_act_on_jobs_and_to_make_pods_are_given_only_when_asked_for():
    def rights(values):
        objects = render(values)
        roles = [objects[kind, "nccl-triage-operator"] for kind in ("ClusterRole", "Role")]
        return {
            (role["kind"], verb, resource)
            for role in roles
            for rule in role["rules"]
            for verb in set(rule["verbs"]) - {"get", "list", "watch"}
            for resource in set(rule["resources"]) & {"jobs", "jobsets", "pods"}
        }

    assert rights({}) == rights({"settings": {"healing": {"enabled": "false"}}}) == set()
    assert rights({"settings": {"healing": {"enabled": True}}}) == {
        ("ClusterRole", "patch", "jobs"),
        ("ClusterRole", "patch", "jobsets"),
    }
    assert rights({"burnIn": {"enabled": True}}) == {
        ("Role", "create", "pods"),
        ("Role", "delete", "pods"),
    }


def test_buttons_take_their_token_from_the_slack_secret():
    slack = settings_in(render({"slackSecret": "slack", "slackButtons": True})).slack
    assert str(slack.app_token_file) == "/run/slack/app-token"
