"""The official OpenAI client, pointed at a test's site."""

import openai
import pytest

HI = [{"role": "user", "content": "hi"}]
NO_EOS = {"2": -100}
# The client warns at each call of /v1/completions.
COMPLETIONS_ARE_OLD = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def client_of(site, key="unused"):
    """It keeps its retries, so that a test sees what they would cost."""
    return openai.OpenAI(base_url=f"{site.url}/v1", api_key=key, http_client=openai.DefaultHttpxClient(trust_env=False))


def jobs_in(site, group):
    return site.http.get("/v1/jobs", params={"group": group}).json()["items"]


def job_of(site, job_id):
    return site.read({"id": job_id})


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}
