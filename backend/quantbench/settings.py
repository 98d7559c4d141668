"""Settings, read from QUANTBENCH_* environment variables."""

import tempfile
from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from quantbench.errors import BadInput


class Settings(BaseSettings):
    """An unset URL means the embedded default, under `home`."""

    model_config = SettingsConfigDict(env_prefix="QUANTBENCH_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("quantbench"))
    database_url: str | None = None
    broker_url: str | None = None
    store_url: str | None = None
    token: SecretStr | None = None
    login: Literal["auto", "required"] = "auto"  # auto: unless only this machine can connect
    log_format: Literal["text", "json"] = "text"
    redis_prefix: str = "quantbench:"
    lease_seconds: float = Field(default=20, ge=2, le=3600)
    wait_hours: float = Field(default=12, gt=0, le=24)  # for a worker that is away
    alert_minutes: float = Field(default=10, ge=0, le=1440)  # for a schedule with no worker
    public_url: str | None = None  # of the dashboard, for links in messages
    smtp_url: SecretStr | None = None
    mail_from: str = "quantbench@localhost"
    job_hours: float = Field(default=24, gt=0, le=24 * 365)
    job_memory_gb: float | None = Field(default=None, gt=0)  # None: nine tenths of the machine's
    job_scratch_gb: float = Field(default=200, gt=0)
    loop_seconds: float = Field(default=60, gt=0, le=1e6)  # for one call of a model with a Loop
    max_upload_gb: float = Field(default=10, gt=0, le=1e6)
    cache_gb: float = Field(default=20, ge=0)
    # Outside the home, because installations with different homes still share the processor.
    lock_dir: Path = Field(default_factory=lambda: Path(tempfile.gettempdir()))

    @field_validator("home", "lock_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()


def load_settings(home: Path | None = None) -> Settings:
    """Read the environment; `home`, from a flag, wins over it."""
    try:
        return Settings() if home is None else Settings(home=home)
    except ValidationError as error:
        first = error.errors()[0]
        variable = f"QUANTBENCH_{str(first['loc'][0]).upper()}"
        raise BadInput(f"{variable} is wrong: {first['msg']}.", "Correct or unset it.") from error
