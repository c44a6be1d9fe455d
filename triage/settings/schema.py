"""Every setting, with its default and its limits. `load` checks them all at start-up."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, HttpUrl, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsError

from triage.model.actions.burn_in import BurnInSettings
from triage.model.actions.jobs import HealingSettings
from triage.model.fields import first_problem
from triage.model.policy import Policy
from triage.model.watch_times import DEFAULT_WAIT_S, LONGEST_WAIT_S, SHORTEST_WAIT_S
from triage.settings.file import (
    ETC,
    PREFIX,
    STATE,
    NodeSettings,
    read_file,
    settings_path,
)
from triage.util.encoding import decode_text
from triage.util.errors import TriageError

Url = Annotated[
    str,
    AfterValidator(lambda url: str(HttpUrl(url)).rstrip("/")),
    Field(json_schema_extra={"pattern": "^https?://"}),  # For the Helm chart's schema.
]
Seconds = Annotated[float, Field(gt=0, le=86400)]
Folder = Annotated[Path, AfterValidator(Path.absolute)]


class Section(BaseModel, extra="forbid", frozen=True):
    """A table of the settings file. An unknown name in it is refused."""


class ServiceSettings(Section, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8470
    data_dir: Folder = STATE / "service"
    database_url_file: Path | None = None
    secret_file: Path | None = None
    public_url: Url | None = None
    tls_file: Path | None = None
    report_deadline_s: Seconds = 60
    keep_evidence_days: Annotated[float, Field(ge=0)] = 14
    keep_evidence_gb: Annotated[float, Field(ge=0)] = 15
    # A replay covers up to 90 days, and needs a strike window of up to 30 days before those.
    keep_incidents_days: Annotated[float, Field(ge=121)] = 365


class ControllerSettings(Section, frozen=True):
    scheduler: str = "slurm"
    state_dir: Folder = STATE / "controller"
    token_file: Path = ETC / "controller.token"
    node_poll_s: Seconds = 30


class KubernetesSettings(Section, frozen=True):
    namespace: str = "nccl-triage"
    taint: bool = False
    patch_sshd: bool = False
    burn_in: bool = False
    operator_url: Url = "https://nccl-triage-operator.nccl-triage.svc"
    operator_port: Annotated[int, Field(ge=1, le=65535)] = 8443
    tls_dir: Path = ETC / "tls"
    pod_logs_dir: Folder = Path("/var/log/pods")
    kubelet_dir: Folder = Path("/var/lib/kubelet")
    pod_spool_dir: Folder = STATE / "pods"


class AdminSettings(Section, frozen=True):
    token_file: Path = ETC / "admin.token"


class SlackSettings(Section, frozen=True):
    token_file: Path | None = None
    app_token_file: Path | None = None
    api_url: Url = "https://slack.com/api"
    users: dict[str, str] = {}
    email_pattern: Annotated[str, Field(pattern=r"^\S*\{user\}\S*$")] | None = None
    fallback_channel: str | None = None
    admin_channel: str | None = None
    admins: list[str] = []
    weekly_digest: bool = False
    webhook_file: Path | None = None
    admin_webhook_file: Path | None = None

    @property
    def uses_webhooks(self) -> bool:
        return bool(self.webhook_file or self.admin_webhook_file)

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.token_file and self.uses_webhooks:
            raise ValueError("give either token_file or webhooks")
        names_recipients = self.email_pattern or self.fallback_channel or self.admin_channel
        # With webhooks the table of users is still allowed, since it holds the opt-outs.
        needs_bot = names_recipients or (self.users and not self.uses_webhooks)
        if needs_bot and self.token_file is None:
            raise ValueError("token_file is needed to send messages")
        if self.app_token_file and self.token_file is None:
            raise ValueError("token_file is needed for buttons, beside app_token_file")
        return self


class Settings(BaseSettings, env_prefix=PREFIX, env_nested_delimiter="__", extra="forbid"):
    url: Url = "http://127.0.0.1:8470"
    ca_file: Path | None = None
    known_issues_dir: Path | None = None
    capture_stacks: bool = False
    old_torch: bool = False
    watch_jobs: bool = False
    watch_wait_s: Annotated[float, Field(ge=SHORTEST_WAIT_S, le=LONGEST_WAIT_S)] = DEFAULT_WAIT_S
    stacks_at_timeout: bool = True
    service: ServiceSettings = ServiceSettings()
    node: NodeSettings = NodeSettings()
    controller: ControllerSettings = ControllerSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    admin: AdminSettings = AdminSettings()
    policy: Policy = Policy()
    healing: HealingSettings = HealingSettings()
    burn_in: BurnInSettings = BurnInSettings()
    slack: SlackSettings = SlackSettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Let the environment override the file, whose values `load` passes in."""
        return env_settings, init_settings


def load() -> Settings:
    """Read the settings. A wrong one raises a TriageError that names it and where it was set."""
    given = read_file()
    _refuse_unknown_variables()
    _refuse_unknown_names(given.keys())
    try:
        return Settings(**given)
    except SettingsError as error:
        raise TriageError(f"wrong setting in the environment: {error}") from error
    except ValidationError as error:
        raise TriageError(_describe(error)) from error


def _refuse_unknown_variables() -> None:
    """Refuse a variable that names a section which does not exist.

    Variables with no section pass. Kubernetes sets NCCL_TRIAGE_PORT and others like it in every pod
    beside a Service named nccl-triage.
    """
    for variable in os.environ:
        if variable.startswith(PREFIX) and "__" in variable:
            section = variable.removeprefix(PREFIX).partition("__")[0].lower()
            if section not in Settings.model_fields:
                raise TriageError(f"wrong setting {variable}: there is no section {section}")


def _refuse_unknown_names(names: Iterable[str]) -> None:
    """Refuse an unknown name at the top of the file, and suggest the nearest known one."""
    for name in names:
        if name not in Settings.model_fields:
            close = difflib.get_close_matches(name, Settings.model_fields, n=1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise TriageError(f"wrong setting {name} in {settings_path()}: no such setting{hint}")


def _describe(error: ValidationError) -> str:
    """Name the first wrong setting, the file or variable that set it, and what is wrong."""
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    is_unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    why = "no such setting" if is_unknown else problem["msg"].removeprefix("Value error, ")
    variable = PREFIX + name.upper().replace(".", "__")
    where = variable if variable in os.environ else settings_path()
    return f"wrong setting {name} in {where}: {why}"


def load_policy(path: Path) -> Policy:
    """Read the `[policy]` section of that file alone, whatever the environment says."""
    given = read_file(path)
    if "policy" not in given and given.keys() - Settings.model_fields.keys():
        raise TriageError(f"{path} has no [policy] section")
    try:
        return Policy.model_validate(given.get("policy", {}))
    except ValidationError as error:
        raise TriageError(f"wrong setting in {path}: policy.{first_problem(error)}") from error


def read_token(path: Path, setting: str) -> str:
    """Read a file that holds one secret. `setting` names the file in error messages."""
    try:
        token = decode_text(path.read_bytes()).strip()
    except OSError as error:
        raise TriageError(f"cannot read {setting} ({path}): {error.strerror}") from error
    if not token or not token.isascii() or len(token.split()) > 1:
        raise TriageError(f"{setting} ({path}) should hold one token and nothing else")
    return token
