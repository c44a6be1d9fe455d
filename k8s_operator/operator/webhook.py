"""The operator's HTTPS routes: the admission webhook for pods, and the agents' node tokens."""

import base64
import json
import logging
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException

from k8s_operator.kube.client import Api, Json
from k8s_operator.operator.pod_patch import patch_for
from k8s_operator.pods import WatchedPods
from triage.client import Client
from triage.settings.schema import Settings
from triage.util.errors import TriageError

AUDIENCE = "nccl-triage"
_NODE_CLAIM = "authentication.kubernetes.io/node-name"

log = logging.getLogger(__name__)


def create_app(api: Api, pods: WatchedPods, settings: Settings) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/healthz")
    async def alive() -> bool:
        return True

    @app.post("/mutate")
    async def mutate(review: Annotated[Json, Body()]) -> Json:
        """Admit every pod, with a patch if it is a job's. No error here may keep a pod out."""
        request = review.get("request", {})
        answer = {"uid": request.get("uid"), "allowed": True}
        try:
            # Only this label shows that a hostPath volume is allowed. Without it, a default for the
            # whole cluster that we cannot see may forbid one.
            labels = pods.namespaces().get(request["namespace"], {}).get("labels", {})
            may_use_host = labels.get("pod-security.kubernetes.io/enforce") == "privileged"
            if patch := patch_for(request["object"], settings, may_use_host):
                encoded = base64.b64encode(json.dumps(patch).encode()).decode()
                answer |= {"patchType": "JSONPatch", "patch": encoded}
        except Exception:
            log.exception("a pod is left as it is")
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}

    @app.post("/node-token")
    def node_token(token: Annotated[str, Body(embed=True, max_length=1 << 14)]) -> str:
        """Trade an agent's ServiceAccount token, which names its node, for that node's token."""
        review = {"spec": {"token": token, "audiences": [AUDIENCE]}}
        agent = f"system:serviceaccount:{settings.kubernetes.namespace}:nccl-triage-agent"
        try:
            found = api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
            user = found["status"].get("user", {})
            node = user.get("extra", {}).get(_NODE_CLAIM)
            if not found["status"].get("authenticated") or user.get("username") != agent:
                raise HTTPException(403, "that is not an agent's token")
            if not node:
                raise HTTPException(403, "the token names no node; Kubernetes 1.30 or later does")
            return Client(settings, "controller").post("/node-tokens", {"name": node[0]}, str)
        except TriageError as error:
            raise HTTPException(503, str(error)) from error

    return app
