import json
import shutil

import pytest

from tests.support.site import Site


@pytest.fixture(scope="session")
def roomy_mistral(tmp_path_factory, tiny_mistral):
    """The tiny model with a long context, so that a job can be made to outlast any test."""
    folder = shutil.copytree(tiny_mistral.parent, tmp_path_factory.mktemp("roomy") / "models")
    config = folder / tiny_mistral.name / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "max_position_embeddings": 65_536}))
    return config.parent


@pytest.fixture
def site(tmp_path, roomy_mistral, tiny_mistral):
    """With an API, and a lease short enough to wait for."""
    environment = {"WORKUP_BASE_MODEL_ALIAS": str(tiny_mistral), "WORKUP_LEASE_SECONDS": "2"}
    with Site(tmp_path / "site", roomy_mistral, **environment) as site:
        site.start_api()
        yield site
