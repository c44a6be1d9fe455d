"""The Context: the settings, clock, database and links that all of the service shares."""

from pathlib import Path

from triage.service.clock import Clock
from triage.service.credentials import Credentials
from triage.service.garbage import Garbage
from triage.service.parsed_reports import ParsedReports
from triage.service.sightings import Sightings
from triage.service.store.database import Database
from triage.service.tokens import TokenRegister
from triage.service.trusted_time import TrustedTime
from triage.settings.schema import Settings


class Context:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.clock = clock or Clock()
        self.url = settings.service.public_url or settings.url
        self.credentials = Credentials(settings.service)
        settings.service.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.database = Database(settings.service)
        self.tokens = TokenRegister(self.credentials, self.database, self.clock)
        self.sightings = Sightings(self.database, self.clock)
        self.parsed_reports = ParsedReports(self.clock)
        self.garbage = Garbage()
        self.trusted_time = TrustedTime(self.database, self.clock)
        self.started_at = self.clock.now()
        self.dumps_dir = settings.service.data_dir / "dumps"
        self.dumps_dir.mkdir(mode=0o700, exist_ok=True)

    @property
    def has_buttons(self) -> bool:
        """Whether Slack can send us clicks. If not, no message has a button."""
        return self.settings.slack.app_token_file is not None

    @property
    def report_patience_s(self) -> float:
        """How long a node may take to report. Collecting can be slow, so it gets two deadlines."""
        return 2 * self.settings.service.report_deadline_s

    def bundle_path(self, report_id: str) -> Path:
        """Return where the raw dumps that follow a node's report are kept."""
        return self.dumps_dir / f"{report_id}.tar"

    def report_url(self, incident_id: int) -> str:
        return f"{self.url}/report/{incident_id}/{self.credentials.report_key(incident_id)}"

    def opt_out_url(self, incident_id: int) -> str:
        key = self.credentials.opt_out_key(incident_id)
        return f"{self.url}/messages/{incident_id}/{key}"

    def stall_url(self, stall_id: int) -> str:
        return f"{self.url}/report/stall/{stall_id}/{self.credentials.stall_key(stall_id)}"

    def stall_opt_out_url(self, stall_id: int) -> str:
        key = self.credentials.stall_opt_out_key(stall_id)
        return f"{self.url}/messages/stall/{stall_id}/{key}"

    def review_url(self) -> str:
        return f"{self.url}/admin"

    def host_url(self, cluster: str, host: str) -> str:
        return f"{self.review_url()}/hosts/{cluster}/{host}"
