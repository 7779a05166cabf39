"""The node as an OpenID Connect client: the code flow, with PKCE, state and nonce.

Nothing is cached, so new keys, endpoints or a new client secret hold from the next sign-in.
"""

import hmac
import json
import re
import secrets
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import httpx
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import ExpiredTokenError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from dicom_node.accounts.provider_users import ProviderIdentity
from dicom_node.config.oidc import DISCOVERY, Oidc, is_secure_url
from dicom_node.config.tls import Tls
from dicom_node.config.web import Web
from dicom_node.network.http_request import request, tls_cause
from dicom_node.network.tls import client_failure_reason, verifying_context
from pipelines.errors import InputError

CALLBACK = "/login/oidc/callback"
TIMEOUT_SECONDS, CLOCK_SKEW_SECONDS, MAX_ANSWER_BYTES = 10, 120, 2**20
# Only those with a public key: neither "none" nor one that the client secret would sign.
ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
Json = dict[str, Any]


class ProviderError(InputError):
    """The provider is down or set up wrongly, or its answer is not to be trusted."""


@dataclass(frozen=True)
class AuthorizationFlow:
    """One sign-in. Only its browser holds `secret`, from which the other values follow."""

    secret: str = field(default_factory=secrets.token_urlsafe, repr=False)

    def value(self, purpose: str) -> str:
        return hmac.new(self.secret.encode(), purpose.encode(), "sha256").hexdigest()

    def has_state(self, state: str) -> bool:
        expected = self.value("state").encode()
        return bool(self.secret) and hmac.compare_digest(expected, state.encode())


def error_code(given: object) -> str:
    """An OAuth error's code alone. Its description may quote the request, with the secret."""
    return given if isinstance(given, str) and re.fullmatch("[a-z_]{1,40}", given) else "an error"


class OidcClient:
    def __init__(self, oidc: Oidc, web: Web) -> None:
        """It reads the provider's discovery document."""
        self._oidc, self._redirect_uri = oidc, web.address + CALLBACK
        self._metadata = self._get(oidc.issuer + DISCOVERY)
        self._issuer = str(self._metadata.get("issuer"))
        if self._issuer.rstrip("/") != oidc.issuer:
            raise ProviderError(f"the provider calls itself {self._issuer!r}; correct oidc.issuer")
        for name in ENDPOINTS:
            self._endpoint(name)

    def authorization_url(self, flow: AuthorizationFlow) -> str:
        scopes = dict.fromkeys(["openid", *self._oidc.scopes.replace(",", " ").split()])
        return prepare_grant_uri(
            self._endpoint("authorization_endpoint"),
            self._oidc.client_id,
            "code",
            self._redirect_uri,
            " ".join(scopes),
            flow.value("state"),
            nonce=flow.value("nonce"),
            code_challenge=create_s256_code_challenge(flow.value("verifier")),
            code_challenge_method="S256",
            prompt="login" if self._oidc.prompt_login else None,
        )

    def identity(self, flow: AuthorizationFlow, code: str) -> ProviderIdentity:
        """Whom the provider vouches for with this code."""
        tokens = self._redeem(flow, code)
        if not all(isinstance(tokens.get(name), str) for name in ("id_token", "access_token")):
            cause = error_code(tokens.get("error"))
            raise ProviderError(f"the provider gave no ID token, but {cause}; try again")
        claims = self._verified(flow, tokens)
        has_groups = self._groups(claims) is not None
        if "userinfo_endpoint" in self._metadata and not (has_groups and "name" in claims):
            try:
                claims = self._user_info(tokens["access_token"], claims["sub"]) | claims
            except ProviderError:
                if not has_groups:  # the name can be done without
                    raise

        def text(*names: str) -> list[str]:
            return [value for value in map(claims.get, names) if value and isinstance(value, str)]

        return ProviderIdentity(
            issuer=self._issuer,
            subject=claims["sub"],
            user_name=text("preferred_username", "upn", "email", "sub")[0],
            full_name=" ".join(text("name") or text("given_name", "family_name")),
            groups=self._groups(claims),
        )

    def check(self) -> str:
        """A code that was never issued shows whether the provider knows the client."""
        self._keys()
        self._redeem(AuthorizationFlow(), "check")
        return f"{self._issuer} answers; it must allow the redirect URI {self._redirect_uri}"

    def _redeem(self, flow: AuthorizationFlow, code: str) -> Json:
        basic = "client_secret_basic"
        offered = self._metadata.get("token_endpoint_auth_methods_supported") or [basic]
        method = basic if basic in offered else "client_secret_post"
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._redirect_uri,
            "code_verifier": flow.value("verifier"),
        }
        url, headers, body = ClientAuth(self._oidc.client_id, self._secret(), method).prepare(
            "POST",
            self._endpoint("token_endpoint"),
            {"Content-Type": "application/x-www-form-urlencoded"},
            urlencode(form),
        )
        status, answer = self._call("POST", url, headers=headers, content=body)
        if status == 401 or answer.get("error") in ("invalid_client", "unauthorized_client"):
            raise ProviderError("the provider refuses oidc.client_id, or the client's secret")
        return answer

    def _verified(self, flow: AuthorizationFlow, tokens: Json) -> Json:
        keys, registry = self._keys(), JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
        expected = {
            "nonce": flow.value("nonce"),
            "client_id": self._oidc.client_id,
            "access_token": tokens["access_token"],
        }
        try:
            token = jwt.decode(tokens["id_token"], keys, registry=registry)
            claims = CodeIDToken(
                token.claims,
                token.header,
                {"iss": {"values": [self._issuer]}, "sub": {"essential": True}},
                expected,
            )
            claims.validate(leeway=CLOCK_SKEW_SECONDS)
        except ExpiredTokenError:
            raise ProviderError("the provider's ID token has expired; compare the clocks") from None
        except (JoseError, ValueError) as error:
            raise ProviderError(f"the provider's ID token is not valid: {error}") from None
        return dict(claims)

    def _keys(self) -> KeySet:
        url = self._endpoint("jwks_uri")
        listed: Any = self._get(url)
        try:
            return KeySet.import_key_set(listed)
        except (JoseError, KeyError, TypeError, ValueError):
            raise ProviderError(f"{url} holds no usable signing keys") from None

    def _user_info(self, access_token: str, subject: str) -> Json:
        url = self._endpoint("userinfo_endpoint")
        claims = self._get(url, headers={"Authorization": f"Bearer {access_token}"})
        if claims.get("sub") != subject:
            raise ProviderError(f"{url} describes another user than the ID token does")
        return claims

    def _groups(self, claims: Json) -> list[str] | None:
        """A claim's own name may hold dots, and a single group may come without a list."""
        name = self._oidc.groups_claim
        value: Any = claims
        for key in [name] if name in claims else name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            return None
        return [str(group) for group in (value if isinstance(value, list) else [value])]

    def _secret(self) -> str:
        """No message names the file, since the secret may have been written in its place."""
        try:
            secret = self._oidc.client_secret_file.read_text(encoding="utf-8-sig").strip()
        except OSError as error:
            raise ProviderError(f"cannot read oidc.client_secret_file: {error.strerror}") from None
        except UnicodeError:
            secret = ""
        if not secret or not secret.isprintable():
            raise ProviderError("oidc.client_secret_file must hold the secret alone, in UTF-8")
        return secret

    def _endpoint(self, name: str) -> str:
        url = str(self._metadata.get(name))
        if not is_secure_url(url):
            raise ProviderError(f"the provider's discovery document has no {name} with https://")
        return url

    def _get(self, url: str, **options: Any) -> Json:
        status, answer = self._call("GET", url, **options)
        if status != 200:
            raise ProviderError(f"{url} answered with the status {status}")
        return answer

    def _call(self, method: str, url: str, **options: Any) -> tuple[int, Json]:
        try:
            status, body = request(
                self._http(url), method, url, TIMEOUT_SECONDS, MAX_ANSWER_BYTES, **options
            )
        except TimeoutError:
            raise ProviderError(f"{url} did not answer in {TIMEOUT_SECONDS} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            if cause := tls_cause(error):
                reason = client_failure_reason(cause)
                raise ProviderError(f"TLS with {url} failed: {reason}; see oidc.trusted") from None
            raise ProviderError(f"cannot reach the provider at {url}") from None
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict) or status >= 500:
            raise ProviderError(f"{url} gave no answer of an OpenID provider (status {status})")
        return status, answer

    def _http(self, url: str) -> httpx.AsyncClient:
        is_https = url.lower().startswith("https")
        return httpx.AsyncClient(
            headers={"Accept": "application/json", "Accept-Encoding": "identity"},
            verify=verifying_context(Tls(trusted=self._oidc.trusted), "oidc", is_https),
            timeout=None,
            trust_env=is_https,  # a provider outside the hospital may lie behind HTTPS_PROXY
        )
