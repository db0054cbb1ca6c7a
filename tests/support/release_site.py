"""A site with releases to compare, and keys for an admin and for a ward."""

from tests.support.site import STAGE_FILE
from tests.support.tiny import STAGES
from workup import Client

ADMIN, WARD = "ada-key", "ward-key"
KEYS = f"ada:{ADMIN}:admin,ward:{WARD}"


def add_release(site, base, name, edit=lambda text: text, **adapters):
    """The tests' stages with a second chain, each with its own adapter unless another stage's is given for it."""
    text = STAGE_FILE.read_text() + '\n[chains]\nquick = ["hpi", "cdf"]\n'
    for stage in STAGES:
        adapter = base.with_name(adapters.get(stage, stage))
        text = text.replace(f"[stages.{stage}]", f'[stages.{stage}]\nadapter = "{adapter}"')
    (site.folder / "release.toml").write_text(edit(text))
    with Client(site.url, ADMIN) as client:
        client.add_release(site.folder / "release.toml", name)


def add_test_releases(site, base):
    """`one` is as `initial`, and `two` has another ddx adapter. `broken` skips pe, and its ddx runs out of tokens."""

    def spoil(text):
        text = text.replace('["hpi", "pe", "ddx", "cdf"]', '["hpi", "ddx", "cdf"]').replace("quick =", "brief =")
        return text.replace(
            'Findings: {{ input }}"\nmax_new_tokens = 200', 'Findings: {{ input }}"\nmax_new_tokens = 3'
        )

    site.start_api(WORKUP_API_KEYS=KEYS)
    site.start_worker(WORKUP_SLOTS="8")
    site.http.headers["Authorization"] = f"Bearer {ADMIN}"
    add_release(site, base, "one")
    add_release(site, base, "two", ddx="hpi")
    add_release(site, base, "broken", spoil)
