"""The types of the Helm chart's values, by which Helm refuses a misspelt key or value.

The types under `settings` are the settings' own. After a change to either, run:

    python -m k8s_operator.values_schema >deploy/helm/nccl-triage/values.schema.json
"""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from k8s_operator.kube.client import Json
from triage.settings.schema import Section, Settings

Labels = dict[str, str]
Quantity = Annotated[str, Field(pattern=r"^[0-9.]+([numkMGTPE]|[KMGTPE]i|[eE][0-9]+)?$")] | float
Replicas = Annotated[int, Field(ge=0)]
AbsolutePath = Annotated[str, Field(pattern="^/")]
ObjectName = Annotated[str, Field(pattern=r"^([a-z0-9][a-z0-9.-]*)?$")] | None


class Reference(Section, frozen=True):
    name: str


class Image(Section, frozen=True):
    name: str
    pullPolicy: Literal["Always", "IfNotPresent", "Never"]
    pullSecrets: list[Reference]


class Resources(Section, frozen=True):
    requests: dict[str, Quantity]
    limits: dict[str, Quantity]
    claims: list[Json]


class Toleration(Section, frozen=True):
    key: str
    operator: Literal["Exists", "Equal", "Lt", "Gt"]
    value: str
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"]
    tolerationSeconds: int


class Service(Section, frozen=True):
    replicas: Replicas
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"]
    tls: bool
    nodeSelector: Labels
    resources: Resources


class Volume(Section, frozen=True):
    size: Quantity
    storageClassName: str | None
    accessMode: Literal["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"]


class Operator(Section, frozen=True):
    replicas: Replicas
    nodeSelector: Labels
    resources: Resources


class Agent(Section, frozen=True):
    nodeSelector: Labels
    tolerations: list[Toleration]
    kubeletDir: AbsolutePath
    kernelLog: AbsolutePath
    readStacks: bool
    resources: Resources


class BurnIn(Section, frozen=True):
    enabled: bool
    image: str
    command: list[str]
    runtimeClassName: ObjectName
    securityContext: Json
    resources: Resources


class Webhook(Section, frozen=True):
    enabled: bool


class Issuer(Section, frozen=True):
    name: str
    kind: str
    group: str


class Certificate(Section, frozen=True):
    certManager: bool
    issuerRef: Issuer
    secret: ObjectName
    caBundle: Annotated[str, Field(pattern="^$|-----BEGIN CERTIFICATE-----")]


class Monitoring(Section, frozen=True):
    serviceMonitor: bool
    rules: bool
    dashboard: bool
    labels: Labels


class Values(Section, frozen=True):
    """The chart's values. values.yaml holds their defaults, and says what each means."""

    image: Image
    signingSecret: ObjectName
    slackSecret: ObjectName
    slackWebhook: bool
    slackButtons: bool
    databaseSecret: ObjectName
    knownIssuesConfigMap: ObjectName
    certificate: Certificate
    service: Service
    volume: Volume
    operator: Operator
    agent: Agent
    burnIn: BurnIn
    webhook: Webhook
    monitoring: Monitoring
    # A chart that depends on ours passes these two down.
    enabled: bool
    global_: Json = Field(alias="global")


# Helm's `--set` makes text of 0.5, and the settings read such text as they do a variable's.
_AS_TEXT = {
    "integer": "^[0-9]+$",
    "number": r"^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$",
    "boolean": "^(?i)(true|false|yes|no|on|off|1|0)$",
}
# No value is required, because `helm upgrade --reuse-values` lacks those that a release has added.
_LEFT_OUT = {"$defs", "default", "description", "format", "required", "title"}


def values_schema() -> Json:
    values = Values.model_json_schema()
    settings = Settings.model_json_schema()
    schema = _simplified(values, values["$defs"], as_text=False)
    schema["properties"]["settings"] = _simplified(settings, settings["$defs"], as_text=True)
    # The chart's probes and its Service use this port.
    service = schema["properties"]["settings"]["properties"]["service"]
    service["properties"]["port"] = {"enum": [8470, "8470", None]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Written by `python -m k8s_operator.values_schema`. Do not edit.",
        **schema,
    }


def _simplified(schema: Json, definitions: Json, as_text: bool) -> Json:
    """Return pydantic's schema with its references resolved, and only what Helm should check."""

    def inner(nested: Any) -> Any:
        return _simplified(nested, definitions, as_text) if isinstance(nested, dict) else nested

    if "$ref" in schema:
        schema = definitions[schema["$ref"].removeprefix("#/$defs/")]
    simple = {keyword: inner(value) for keyword, value in _own_keywords(schema).items()}
    if "properties" in schema:
        simple["properties"] = {name: inner(each) for name, each in schema["properties"].items()}
    if "anyOf" in schema:
        simple["anyOf"] = [inner(each) for each in schema["anyOf"]]
    kind = simple.get("type")
    if kind is None:
        return simple
    # With null, Helm users take a value away.
    simple["type"] = list(dict.fromkeys([kind, "null"]))
    if "enum" in simple:
        simple["enum"] = [*simple["enum"], None]
    # A template would take the text "false" for true, so only a setting may be such text.
    if kind == "integer" or (as_text and kind in _AS_TEXT):
        simple["type"].append("string")
        simple["pattern"] = _AS_TEXT[kind]
    if as_text and kind == "boolean":
        simple["type"].append("integer")
        simple |= {"minimum": 0, "maximum": 1}
    return simple


def _own_keywords(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in {*_LEFT_OUT, "properties"}}


if __name__ == "__main__":
    print(json.dumps(values_schema(), indent=2))
