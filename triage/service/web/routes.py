"""Every router of the service, with who may call it and what it may be sent.

app.py serves exactly these routers, and the middleware in access.py enforces these rules.
"""

from triage.model.node_report import MAX_BUNDLE_BYTES, MAX_REPORT_BYTES
from triage.service.web.access import BYTES, FORM, JSON, AccessRule
from triage.service.web.api import admins, controllers, evidence, health, nodes, stats
from triage.service.web.pages import hosts, incidents, orders, overview, owners, sign_in

_MAX_FORM_BYTES = 1 << 20

RULES = [
    AccessRule(nodes.report_router, "node", BYTES, MAX_REPORT_BYTES),
    AccessRule(nodes.bundle_router, "node", BYTES, MAX_BUNDLE_BYTES, is_large_upload=True),
    AccessRule(nodes.router, "node", JSON, MAX_REPORT_BYTES),
    AccessRule(nodes.join_router, "join", JSON, _MAX_FORM_BYTES),
    AccessRule(controllers.router, "controller", JSON, MAX_REPORT_BYTES),
    AccessRule(admins.router, "admin", JSON, MAX_REPORT_BYTES),
    AccessRule(evidence.router, "admin", JSON, _MAX_FORM_BYTES),
    AccessRule(stats.router, "admin", JSON, _MAX_FORM_BYTES),
    AccessRule(health.router, None, BYTES, _MAX_FORM_BYTES),
    # The pages take no token. They check the key in their link, or the sign-in cookie.
    *(
        AccessRule(pages.router, None, FORM, _MAX_FORM_BYTES)
        for pages in (owners, sign_in, hosts, incidents, overview, orders)
    ),
]
