"""Settings, from the environment and then a `.env` file. docs/reference/settings.md describes each."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from dotenv.parser import parse_stream
from platformdirs.unix import Unix
from pydantic import AliasChoices, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from workup.errors import SetupError, explain_validation_error
from workup.system.files import file_lock
from workup.system.text import read_text

# macOS uses the same folders as Linux.
_FOLDERS = Unix("workup")
Days = float | Literal["never"]


def _from_variable(variable: str) -> Any:
    return Field(None, validation_alias=variable)


class Settings(BaseSettings):
    """A field is read from `WORKUP_` plus its name, unless it names another variable."""

    model_config = SettingsConfigDict(env_prefix="WORKUP_", env_ignore_empty=True, validate_by_name=True)

    # The model
    base_model_id: str | None = _from_variable("BASE_MODEL_ID")
    model_id: str | None = _from_variable("MODEL_ID")
    adapter_model_id: str | None = _from_variable("ADAPTER_MODEL_ID")
    tokenizer_model_id: str | None = _from_variable("TOKENIZER_MODEL_ID")
    hf_token: SecretStr | None = _from_variable("HF_TOKEN")
    base_model_alias: str | None = None
    trust_remote_code: bool = False
    chat_template: Path | None = None
    stages: str | None = None
    example: bool = False

    # The engine
    quantization: Literal["nf4", "none"] = "nf4"
    device: str = "auto"
    runner: Literal["auto", "fast", "plain"] = "auto"
    backend: str = "auto"
    compat: bool = False
    slots: int = Field(1, ge=1, le=256)
    kv_cache_mb: int | None = Field(None, ge=1)
    adapter_memory_mb: int = Field(1024, ge=0)
    drafts: bool = True
    prefix_reuse: bool = True
    weight_cache_gb: float = Field(30, ge=0)
    processor_options: dict[str, Any] = {}
    video_frames: int = Field(6, ge=1, le=50)
    cache_dir: Path = Field(default_factory=lambda: _FOLDERS.user_cache_path)
    vllm_url: SecretStr | None = None
    vllm_api_key: SecretStr | None = None

    # Delivery
    redis_url: SecretStr | None = _from_variable("REDIS_URL")
    data_dir: Path = Field(default_factory=lambda: _FOLDERS.user_data_path)
    lease_seconds: float = Field(10, ge=1)
    max_attempts: int = Field(3, ge=1)
    shutdown_seconds: float = Field(8, ge=0)
    step_timeout_seconds: float = Field(600, gt=0)
    retention_days: Days = 30
    signed_retention_days: Days | None = None

    # Storage
    database_url: SecretStr | None = Field(None, validation_alias=AliasChoices("WORKUP_DATABASE_URL", "DATABASE_URL"))
    text_key: SecretStr | None = None
    text_key_file: Path | None = None
    min_free_disk_mb: int = Field(200, ge=0)

    # The command line and the client
    url: str | None = None
    api_key: SecretStr | None = None

    # The API
    remote_api_key: SecretStr | None = _from_variable("REMOTE_API_KEY")
    api_processes: int = Field(1, ge=1, le=64)
    api_keys: SecretStr | None = None
    auth: Literal["on", "off"] = "on"
    allow_network_without_key: bool = False
    rate_limit: str = "5000/10 seconds"
    failed_sign_in_limit: str = "120/minute"
    public_url: str | None = None
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_roles: str | None = None
    oidc_groups_claim: str = "groups"
    oidc_scopes: str = "openid profile email"
    oidc_audience: str | None = None
    session_hours: float = Field(8, gt=0, le=720)
    ledger_key: SecretStr | None = None
    ledger_key_file: Path | None = None
    max_body_bytes: int = Field(2_000_000, ge=1)
    max_media_bytes: int = Field(50_000_000, ge=0, le=200_000_000)
    max_queued: int = Field(10_000, ge=1)
    max_waiting_clients: int = Field(128, ge=1)
    upload_timeout_seconds: float = Field(30, gt=0, le=86_400)
    generate_timeout_seconds: float = Field(600, gt=0)
    webhook_urls: str | None = None
    webhook_secret: SecretStr | None = None
    fhir_url: str | None = None
    fhir_token: SecretStr | None = None
    fhir_client_id: str | None = None
    fhir_key_file: Path | None = None
    fhir_scope: str = (
        "system/DocumentReference.crus system/Provenance.cus system/Practitioner.cs system/Device.cs system/Patient.s"
    )
    flower_auth: SecretStr | None = None

    log_format: Literal["json", "text"] = "json"
    log_level: Literal["info", "warning", "error"] = "info"

    @property
    def base_model_aliases(self) -> list[str]:
        return [name.strip() for name in (self.base_model_alias or "").split(",") if name.strip()]

    @property
    def client_key(self) -> str | None:
        key = self.api_key or self.remote_api_key
        return key.get_secret_value() if key else None

    @property
    def uses_local_key(self) -> bool:
        """Whether the API takes the key that is generated in the data folder."""
        return not (self.remote_api_key or self.api_keys)

    @property
    def private_redis_file(self) -> Path:
        """Holds the address of the Redis that runs when `REDIS_URL` is unset."""
        return self.data_dir / "redis.url"

    @property
    def server_file(self) -> Path:
        """Holds the address of the running `workup serve`, which keeps the file locked."""
        return self.data_dir / "api.url"

    @property
    def private_redis_folder(self) -> Path:
        return self.data_dir / "redis"

    @property
    def retention_ms(self) -> int | None:
        return _milliseconds(self.retention_days)

    @property
    def signed_retention_ms(self) -> int | None:
        """The retention of work that is signed or waits for review.

        It follows `retention_days` if the operator set that, since the value may be a legal limit.
        """
        is_chosen = "retention_days" in self.model_fields_set
        return _milliseconds(self.signed_retention_days or (self.retention_days if is_chosen else "never"))


def _milliseconds(days: Days) -> int | None:
    return None if days == "never" else max(1, round(days * 86_400_000))


def running_server_url(settings: Settings) -> str | None:
    """`WORKUP_URL`, else the address of the `workup serve` that runs on this data folder."""
    if settings.url or not settings.server_file.exists():
        return settings.url
    try:
        with file_lock(settings.server_file, wait=False):
            return None
    except TimeoutError:
        return settings.server_file.read_text()


def data_folder() -> Path:
    """Finds the data folder without changing the environment, for programs whose `.env` may not be Workup's."""
    named = os.environ.get("WORKUP_DATA_DIR")
    if named is None:
        with suppress(SetupError, OSError):
            named = read_env_file(Path(".env")).get("WORKUP_DATA_DIR") if Path(".env").is_file() else None
    return Path(named).absolute() if named else _FOLDERS.user_data_path


def read_env_file(path: Path) -> dict[str, str]:
    """Values are taken as written: a `$` in a key or password is not expanded."""
    values = {}
    for line in parse_stream(io.StringIO(read_text(path))):
        if line.error or (line.key and line.value is None):
            blank_lines = line.original.string[: -len(line.original.string.lstrip())].count("\n")
            raise SetupError(f"{path}, line {line.original.line + blank_lines}: expected NAME=value.")
        if line.key and line.value:
            values[line.key.upper()] = line.value.strip()
    return values


def load_settings(**overrides: Any) -> Settings:
    """Also copies `.env` into the environment, so that child processes and the Hugging Face client see it."""
    if (env_file := Path(".env")).is_file():
        for name, value in read_env_file(env_file).items():
            os.environ.setdefault(name, value)
    try:
        settings = Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        cause = explain_validation_error(error, lambda path: f"WORKUP_{path[0]}".upper())
        raise SetupError(f"{cause} Correct it in the environment or in .env.") from None
    for name in ("retention_days", "signed_retention_days"):
        if (days := getattr(settings, name)) not in (None, "never") and not 0 < days <= 1_000_000:
            raise SetupError(f"WORKUP_{name.upper()}: give a number above 0 and up to a million, or `never`.")
    for name in ("text_key", "ledger_key"):
        if getattr(settings, name) and getattr(settings, f"{name}_file"):
            raise SetupError(f"WORKUP_{name.upper()} and WORKUP_{name.upper()}_FILE are both set. Unset one.")
    return settings
