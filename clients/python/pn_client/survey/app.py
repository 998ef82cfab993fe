"""The survey's web application. A cookie holds a random code and a page number, and no more."""

import re
import secrets
import threading
import unicodedata
from collections import OrderedDict
from collections.abc import Sequence

from flask import Flask, Response, make_response, redirect, render_template, request
from werkzeug.wrappers import Response as AnyResponse

from pn_client import CallError, Client
from pn_client.picture import percent
from pn_client.survey.script import Script
from pn_client.survey.sitting import Sitting
from pn_common.labels import MAX_FREE_TEXT_LENGTH

MAX_REQUEST_BYTES = 200_000
_COOKIE = re.compile(r"(s(?:-[a-z2-9]{4}){3})\.([0-9]{1,4})")
_CODE_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
_COOKIE_LIFE_S = 30 * 86_400
_REMEMBERED_SITTINGS = 2000
"""One that is forgotten goes on from its cookie, with new questions."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def _new_code() -> str:
    return "-".join(
        ["s", *("".join(secrets.choice(_CODE_LETTERS) for _ in range(4)) for _ in range(3))]
    )


class _Survey:
    def __init__(self, client: Client, script: Script) -> None:
        self._client = client
        self._script = script
        # Browsers share cookies between the ports of a host.
        self._cookie = f"survey-{script.kind}-{script.mechanism}"
        self._sittings: OrderedDict[str, Sitting] = OrderedDict()
        self._lock = threading.Lock()

    def show(self) -> AnyResponse:
        sitting = self._sitting() or Sitting(self._client, self._script, _new_code(), 0)
        with sitting.lock:
            page, pictures = sitting.show()
            html = render_template(
                f"{page.template}.html",
                script=self._script,
                page=page,
                pictures=pictures,
                sitting=sitting,
            )
            return self._remember(make_response(html), sitting)

    def advance(self) -> AnyResponse:
        sitting = self._sitting()
        if sitting is None:
            return make_response(render_template("no_cookie.html"), 400)
        with sitting.lock:
            # A form from any other page is a double click, the back button or a second tab.
            if request.form.get("page") == sitting.page_id:
                if self._script.pages[sitting.step].template == "done":
                    sitting = Sitting(self._client, self._script, _new_code(), 0)
                else:
                    choice = {"0": 0, "1": 1}.get(request.form.get("choice", ""))
                    sitting.advance(choice, _typed(request.form.get("text", "")))
            return self._remember(redirect("./", 303), sitting)

    def _sitting(self) -> Sitting | None:
        cookie = _COOKIE.fullmatch(request.cookies.get(self._cookie, ""))
        if cookie is None:
            return None
        code, step = cookie[1], min(int(cookie[2]), len(self._script.pages) - 1)
        with self._lock:
            sitting = self._sittings.pop(code, None) or Sitting(
                self._client, self._script, code, step
            )
            self._sittings[code] = sitting
            if len(self._sittings) > _REMEMBERED_SITTINGS:
                self._sittings.popitem(last=False)
        return sitting

    def _remember(self, response: AnyResponse, sitting: Sitting) -> AnyResponse:
        value = f"{sitting.labeller_id}.{sitting.step}"
        response.set_cookie(self._cookie, value, _COOKIE_LIFE_S, httponly=True, samesite="Lax")
        response.cache_control.no_store = True
        return response


def _typed(text: str) -> str:
    """What was typed, without characters that cannot be seen."""
    visible = "".join(c for c in text if c in "\n\t" or unicodedata.category(c) != "Cc")
    return visible.strip()[:MAX_FREE_TEXT_LENGTH]


def create_app(client: Client, script: Script, trusted_hosts: Sequence[str] | None) -> Flask:
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, TRUSTED_HOSTS=trusted_hosts)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(percent=percent, max_text=MAX_FREE_TEXT_LENGTH)
    survey = _Survey(client, script)
    app.get("/")(survey.show)
    app.post("/")(survey.advance)

    @app.errorhandler(CallError)
    def offer_retry(error: CallError) -> tuple[str, int]:
        app.logger.error("%s", error)
        return render_template("retry.html"), 503

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app
