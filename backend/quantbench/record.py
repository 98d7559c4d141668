"""The base of every value that is stored or sent."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable. Unknown keys are ignored, so that an older client reads a newer server."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Written(BaseModel):
    """Immutable, and typed by a person, so an unknown key is a mistake worth reporting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
