"""An OpenID provider on loopback whose keys and tokens a test controls. It checks PKCE, and takes each code once."""

import secrets
import threading
import time
from urllib.parse import parse_qsl, urlsplit

from authlib.oauth2.rfc7636 import create_s256_code_challenge
from flask import Flask, abort, request
from joserfc import jwt
from joserfc.jwk import ECKey
from werkzeug.serving import make_server

CLIENT_ID, SECRET = "workup", "client-secret"
ROLES = "doctors:reviewer,Ward 4:user,privacy:auditor,it:admin"


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


class Provider:
    def __init__(self):
        self.key, self.is_up, self.key_fetches, self.userinfo = new_key(), True, 0, {}
        self._codes, app = {}, Flask(__name__)
        app.before_request(lambda: None if self.is_up else abort(503))
        app.get("/.well-known/openid-configuration")(self._discovery)
        app.get("/jwks")(self._keys)
        app.post("/token")(self._redeem)
        app.get("/userinfo")(lambda: self.userinfo)
        self._server = make_server("127.0.0.1", 0, app)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.settings = {"oidc_issuer": self.url, "oidc_client_id": CLIENT_ID, "oidc_client_secret": SECRET}
        self.settings |= {"oidc_roles": ROLES, "public_url": "http://localhost"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def token(self, key=None, **changes):
        """A token for Dr Ito, who is a reviewer. A claim that is given as None is left out."""
        key, now = key or self.key, int(time.time())
        claims = {"iss": self.url, "aud": CLIENT_ID, "sub": "u-17", "iat": now, "exp": now + 300}
        claims |= {"name": "Dr Aiko Ito", "groups": ["doctors", "canteen"], **changes}
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key)

    def authorize(self, url, **changes):
        """Signs the person in at this address. Returns the query that their browser brings to the callback."""
        asked = dict(parse_qsl(urlsplit(url).query))
        assert (asked["client_id"], asked["code_challenge_method"]) == (CLIENT_ID, "S256")
        self._codes[code := secrets.token_hex()] = asked, {"nonce": asked["nonce"], **changes}
        return {"code": code, "state": asked["state"]}

    def _discovery(self):
        paths = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "jwks"}
        paths["userinfo_endpoint"] = "userinfo"
        return {"issuer": self.url} | {name: f"{self.url}/{path}" for name, path in paths.items()}

    def _keys(self):
        self.key_fetches += 1
        return {"keys": [self.key.as_dict(private=False)]}

    def _redeem(self):
        if (request.authorization.username, request.authorization.password) != (CLIENT_ID, SECRET):
            return {"error": "invalid_client"}, 401
        asked, changes = self._codes.pop(request.form["code"], ({}, {}))
        given = create_s256_code_challenge(request.form["code_verifier"]), request.form["redirect_uri"]
        if given != (asked.get("code_challenge"), asked.get("redirect_uri")):
            return {"error": "invalid_grant"}, 400
        return {"token_type": "Bearer", "access_token": "opaque", "expires_in": 60, "id_token": self.token(**changes)}
