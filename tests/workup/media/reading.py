import pytest

from workup.errors import JobError
from workup.media import request as media
from workup.system import Settings
from workup.types import Message

SETTINGS = Settings()


def read(*parts, settings=SETTINGS):
    found = Message(role="user", content=list(parts)).media
    media.check(found, settings)
    first, *_ = (media.decode(place, each, settings, 16_000) for place, each in enumerate(found))
    return first


def refusal(*parts, **options):
    with pytest.raises(JobError) as raised:
        read(*parts, **options)
    return f"{raised.value.code}: {raised.value}"
