"""Reads a GitHub account's SSH keys, and its membership of an organisation or team."""

import base64
import binascii
import json
import ssl
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from urllib.parse import quote, urlsplit

import urllib3

from ...spec.podstate import KEY_TYPES
from ...spec.settings import Members

Fetch = Callable[[str, Mapping[str, str]], tuple[int, str]]

# Keys are stored in a row and in an annotation, which both have size limits.
_MAX_KEY_BYTES = 16_000
# How long a token is kept. One that GitHub refuses is read again at once.
_TOKEN_SECONDS = 600
_PAGE_SIZE = 30


class GitHubError(Exception):
    """The request failed, so nothing is known about the account."""


class SignInRequired(GitHubError):
    """GitHub shows nothing without a sign-in, as GitHub Enterprise does in private mode."""


class Https:
    def __init__(self) -> None:
        # By default urllib3 sleeps for a rate limit's Retry-After, which is longer than a function's timeout.
        retries = urllib3.Retry(total=2, respect_retry_after_header=False)
        timeout = urllib3.Timeout(connect=2, read=3)
        # Without a context of its own, urllib3 parses every root certificate again for each connection.
        tls = ssl.create_default_context()
        self._pool = urllib3.PoolManager(maxsize=3, timeout=timeout, retries=retries, ssl_context=tls)

    def __call__(self, url: str, headers: Mapping[str, str]) -> tuple[int, str]:
        get = partial(self._pool.request, "GET", url, headers={"User-Agent": "gpufleet", **headers})
        try:
            reply = get(redirect=False)
            if location := reply.get_redirect_location():
                # A private GitHub Enterprise. Its sign-in page may lead on to an identity provider, or nowhere.
                if urlsplit(location).path == "/login":
                    return 401, ""
                reply = get()
        except urllib3.exceptions.HTTPError as error:
            raise GitHubError(f"GitHub did not answer ({type(error).__name__})") from error
        return reply.status, reply.data.decode(errors="replace")


class GitHub:
    def __init__(self, url: str, fetch: Fetch, secret: Callable[[str], str], now: Callable[[], float]) -> None:
        self._url = url.rstrip("/")
        self._api = "https://api.github.com" if self._url == "https://github.com" else f"{self._url}/api/v3"
        self._fetch = fetch
        self._secret, self._now = secret, now
        self._token: tuple[str, float] | None = None

    def keys(self, login: str) -> tuple[str, ...]:
        """Returns no keys for an unknown account. Never cached, so that a revoked key cannot open a new pod."""
        text = self._get(f"{self._url}/{quote(login, safe='')}.keys") or ""
        if text.lstrip().startswith("<"):
            raise SignInRequired(f"{self._url}/{login}.keys is a web page, not a list of keys")
        return _usable(text.splitlines())

    def keys_by_token(self, login: str, secret: str) -> tuple[str, ...]:
        url = f"{self._api}/users/{quote(login, safe='')}/keys"
        try:
            listed = json.loads(self._get(url, secret) or "[]")
            if len(listed) == _PAGE_SIZE:
                listed = json.loads(self._get(f"{url}?per_page=100", secret) or "[]")
            return _usable(str(entry["key"]) for entry in listed)
        except (ValueError, TypeError, KeyError) as error:
            raise GitHubError("GitHub's API did not answer with a list of keys") from error

    def is_member(self, login: str, members: Members) -> bool:
        secret = members.token_secret
        organization, account = f"{self._api}/orgs/{quote(members.organization, safe='')}", quote(login, safe="")
        if members.team:
            found = self._get(f"{organization}/teams/{quote(members.team, safe='')}/memberships/{account}", secret)
            return found is not None and json.loads(found).get("state") == "active"
        return self._get(f"{organization}/{'members' if secret else 'public_members'}/{account}", secret) is not None

    def renew_token(self, members: Members | None) -> None:
        """Reads the token again well before it is too old, so that no request has to."""
        if members and members.token_secret:
            self._authorization(members.token_secret, _TOKEN_SECONDS / 2)

    def _authorization(self, secret: str, max_age: float) -> dict[str, str]:
        if self._token is None or self._now() - self._token[1] >= max_age:
            self._token = self._secret(secret), self._now()
        return {"Authorization": f"Bearer {self._token[0]}"}

    def _get(self, url: str, secret: str | None = None) -> str | None:
        status, text = self._fetch(url, self._authorization(secret, _TOKEN_SECONDS) if secret else {})
        if status == 401 and secret:
            status, text = self._fetch(url, self._authorization(secret, 0))
        if status == 401 and not secret:
            raise SignInRequired(f"{url} is only for those who have signed in")
        if status == 404:
            return None
        if status not in (200, 204):
            raise GitHubError(f"GitHub answered {status}")
        return text


def _usable(lines: Iterable[str]) -> tuple[str, ...]:
    keys = list(dict.fromkeys(filter(None, map(parse_key, lines))))
    while sum(map(len, keys)) > _MAX_KEY_BYTES:
        del keys[0]
    return tuple(keys)


def parse_key(line: str) -> str | None:
    """Returns the line as `<type> <base64>`, so that neither options nor a comment reach sshd."""
    kind, blob, *_ = [*line.split(), "", ""]
    try:
        decoded = base64.b64decode(blob, validate=True)
    except (binascii.Error, ValueError):
        return None
    return f"{kind} {blob}" if kind in KEY_TYPES and decoded[4:].startswith(kind.encode()) else None
