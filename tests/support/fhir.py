"""A FHIR server that runs conditional transactions, and the rules of R4 and of the AI guide that our Bundles must keep.

tests/project/medplum.mjs puts Medplum's validator and router in the place of `InMemoryStore`.
"""

import base64
import json
import os
import re
import subprocess
import threading
import traceback
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

from defusedxml import ElementTree
from joserfc import jwt

from tests.support import ROOT

MEDPLUM = os.environ.get("WORKUP_TEST_MEDPLUM")
GUIDE = "http://hl7.org/fhir/uv/aitransparency"
AI = {"coding": [{"system": f"{GUIDE}/CodeSystem/AIdeviceTypeCS", "code": "Artificial-Intelligence"}]}
NARRATIVE_TAGS = "div h1 h2 h3 h4 h5 h6 p br hr ul ol li strong em code pre blockquote table thead tbody tr th td"
# The elements that R4 requires, and the others that we use.
ELEMENTS = {
    "DocumentReference": (
        "status content",
        "text masterIdentifier identifier docStatus type subject date author authenticator relatesTo description "
        "context",
    ),
    "Provenance": ("target recorded agent reason", "entity"),
    "Device": ("type", "extension identifier deviceName version"),
    "Practitioner": ("", "identifier name"),
}


def resources(bundle, kind):
    return [each["resource"] for each in bundle["entry"] if each["resource"]["resourceType"] == kind]


def text_of(document, kind="text/markdown"):
    (found,) = (
        each["attachment"] for each in document["content"] if each["attachment"]["contentType"].startswith(kind)
    )
    return base64.b64decode(found["data"], validate=True).decode()


def check(bundle):
    assert (bundle["resourceType"], bundle["type"]) == ("Bundle", "transaction")
    kinds = {each.get("fullUrl", each["request"]["url"]): each["resource"]["resourceType"] for each in bundle["entry"]}
    assert len(kinds) == len(bundle["entry"])
    for name, value in _elements(bundle):
        assert value not in (None, "", [], {}), name
        assert name != "reference" or not value.startswith("urn:") or value in kinds
    for resource in (each["resource"] for each in bundle["entry"]):
        required, optional = (set(each.split()) for each in ELEMENTS[resource["resourceType"]])
        assert required <= resource.keys() <= required | optional | {"resourceType", "id", "meta"}
    for document in resources(bundle, "DocumentReference"):
        assert document["status"] in ("current", "superseded", "entered-in-error")
        assert document["docStatus"] in ("preliminary", "final", "amended", "entered-in-error")
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", document["date"])
        assert [each["code"] for each in document["meta"]["security"]] == ["AIAST"]
        for element in ElementTree.fromstring(document["text"]["div"]).iter():
            assert element.tag in [f"{{http://www.w3.org/1999/xhtml}}{tag}" for tag in NARRATIVE_TAGS.split()]
            assert set(element.attrib) <= {"start", "style", "class"}
    for provenance in resources(bundle, "Provenance"):
        assert provenance["reason"][0]["coding"][0]["code"] == "AIAST"
        models = [each for each in provenance["agent"] if each.get("role") == [AI]]
        assert models and all(each["type"] and kinds[each["who"]["reference"]] == "Device" for each in models)
    assert all(device["type"] == AI for device in resources(bundle, "Device"))


def _elements(value, name=""):
    yield name, value
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _elements(item, step)


class InMemoryStore:
    def __init__(self):
        self._resources = {}

    def close(self):
        pass

    def search(self, query):
        kind, _, search = query.partition("?")
        found = [each for each in self._resources.values() if each["resourceType"] == kind]
        if not search:
            return found
        name, value = search.partition("&")[0].split("=")
        wanted = [re.sub(r"\\(.)", r"\1", part) for part in re.split(r"(?<!\\)\|", unquote(value))]
        return [each for each in found if wanted in self._tokens(each, name)]

    def _tokens(self, resource, name):
        if name == "_tag":
            return [[tag["system"], tag["code"]] for tag in resource["meta"]["tag"]]
        names = filter(None, [resource.get("masterIdentifier"), *resource["identifier"]])
        return [[each["system"], each["value"]] for each in names]

    def transact(self, bundle):
        text, written, statuses = json.dumps(bundle), {}, []
        for place, entry in enumerate(bundle["entry"]):
            request, kind = entry["request"], entry["resource"]["resourceType"]
            query = f"{kind}?{request['ifNoneExist']}" if request["method"] == "POST" else request["url"]
            found = self.search(query) if "?" in query else [self._resources[query]]
            assert len(found) < 2
            address = f"{kind}/{found[0]['id'] if found else uuid.uuid4()}"
            text = text.replace(entry.get("fullUrl", address), address)
            statuses.append({"response": {"status": "200 OK" if found else "201 Created"}})
            if request["method"] == "PUT" or not found:
                written[place] = address
        for place, address in written.items():
            self._resources[address] = json.loads(text)["entry"][place]["resource"] | {"id": address.partition("/")[2]}
        return {"resourceType": "Bundle", "type": "transaction-response", "entry": statuses}


class MedplumStore:
    def __init__(self):
        command = ["node", str(ROOT / "tests/project/medplum.mjs"), MEDPLUM]
        self._node = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._lock = threading.Lock()

    def close(self):
        self._node.communicate()

    def _ask(self, **request):
        with self._lock:
            print(json.dumps(request), file=self._node.stdin, flush=True)
            answer = json.loads(self._node.stdout.readline())
        assert "problem" not in answer, answer
        return answer

    def search(self, query):
        return [each["resource"] for each in self._ask(method="GET", url=query).get("entry", ())]

    def transact(self, bundle):
        return self._ask(method="POST", url="", body=bundle)


class FhirServer(ThreadingHTTPServer):
    """Each post takes the next step of `script`.

    A step is a `(status, body)` response, a function to call first, "lose" (store the Bundle, but do not respond) or
    "late" (neither store it nor respond).
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/fhir"
        self.store = MedplumStore() if MEDPLUM else InMemoryStore()
        self.script, self.posts, self.authorizations, self.problems = [], [], [], []
        # For SMART: the client's public key, each token request, and a function to call during one.
        self.client_key, self.grants, self.on_grant = None, [], lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.store.close()
        assert not self.problems

    def handle_error(self, request, client_address):
        self.problems.append(traceback.format_exc())

    def documents(self):
        return sorted(self.store.search("DocumentReference"), key=lambda each: each["date"])

    def statuses(self):
        return [each["status"] for each in self.documents()]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith("/.well-known/smart-configuration"):
            return self.answer(200, {"token_endpoint": f"{self.server.url}/token"})
        found = self.server.store.search(self.path.removeprefix("/fhir/"))
        self.answer(200, {"type": "searchset", "entry": [{"resource": each} for each in found]})

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])).decode(), self.server
        if self.path == "/fhir/token":
            return self.grant({name: value for name, (value,) in parse_qs(body).items()})
        assert (self.path, self.headers["Content-Type"]) == ("/fhir", "application/fhir+json")
        check(bundle := json.loads(body))
        server.posts.append(bundle)
        server.authorizations.append(self.headers["Authorization"])
        step = server.script.pop(0) if server.script else None
        if isinstance(step, tuple):
            return self.answer(*step)
        if callable(step):
            step()
        # The test carries out a late post itself.
        answer = None if step == "late" else server.store.transact(bundle)
        if step not in ("lose", "late"):
            self.answer(200, answer)

    def grant(self, form):
        token = jwt.decode(form.pop("client_assertion"), self.server.client_key, algorithms=["RS384", "ES384"])
        self.server.grants.append(form | token.header | token.claims)
        self.server.on_grant()
        self.answer(200, {"access_token": f"granted-{len(self.server.grants)}", "expires_in": 300})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
