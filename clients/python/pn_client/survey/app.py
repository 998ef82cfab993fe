"""The survey's web application. A cookie holds a random code and a page number, and no more."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Sequence

from flask import Flask, Response, make_response, redirect, render_template, request
from werkzeug.wrappers import Response as AnyResponse

from pn_client import CallError, Client
from pn_client.picture import legend, paired_bars, percent
from pn_client.survey.codes import new_code
from pn_client.survey.forms import Form, Place
from pn_client.survey.script import Script
from pn_client.survey.sitting import Sitting
from pn_common.labels import MAX_FREE_TEXT_LENGTH

MAX_REQUEST_BYTES = 500_000
"""A form holds two questions."""
_COOKIE_LIFE_S = 30 * 86_400
_REMEMBERED_SITTINGS = 2000
"""One that is forgotten goes on from its cookie and its form."""
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class _Survey:
    def __init__(self, client: Client, script: Script, port: int) -> None:
        self._client = client
        self._script = script
        # Browsers share cookies between the ports and paths of a host.
        identity = script.mechanism, script.kind, script.definition, len(script.pages), port
        self._cookie = f"survey-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"
        self._sittings: OrderedDict[str, Sitting] = OrderedDict()
        self._lock = threading.Lock()

    def show(self) -> AnyResponse:
        sitting = self._sitting() or self._newcomer()
        with sitting.lock:
            page, pictures = sitting.show()
            html = render_template(
                f"{page.template}.html",
                script=self._script,
                page=page,
                pictures=pictures,
                sitting=sitting,
                notice=sitting.take_notice(),
            )
            return self._remember(make_response(html), sitting)

    def submit(self) -> AnyResponse:
        sitting = self._sitting()
        if sitting is None:
            return make_response(render_template("no_cookie.html"), 400)
        form = Form.read(request.form, len(self._script.pages))
        with sitting.lock:
            if form.place == sitting.place and self._script.pages[sitting.step].template == "done":
                sitting = self._newcomer()
            else:
                sitting.submit(form)
            return self._remember(redirect("./", 303), sitting)

    def _newcomer(self) -> Sitting:
        return Sitting(self._client, self._script, Place(new_code(), 0))

    def _sitting(self) -> Sitting | None:
        place = Place.read(request.cookies.get(self._cookie, ""), len(self._script.pages))
        if place is None:
            return None
        with self._lock:
            known = self._sittings.pop(place.code, None)
            sitting = self._sittings[place.code] = known or Sitting(
                self._client, self._script, place
            )
            if len(self._sittings) > _REMEMBERED_SITTINGS:
                self._sittings.popitem(last=False)
        return sitting

    def _remember(self, response: AnyResponse, sitting: Sitting) -> AnyResponse:
        response.set_cookie(
            self._cookie,
            str(sitting.place),
            _COOKIE_LIFE_S,
            secure=_came_over_https(),
            httponly=True,
            samesite="Lax",
        )
        response.cache_control.no_store = True
        return response


def _came_over_https() -> bool:
    """By the word of the proxy or the browser. Whoever lies here affects only their own cookie."""
    # A Referer can be another site's, which says nothing about this one.
    own_referrer = request.headers.get("Sec-Fetch-Site") == "same-origin"
    names = ["X-Forwarded-Proto", "Origin", *["Referer"] * own_referrer]
    return any(request.headers.get(name, "").lower().startswith("https") for name in names)


def create_app(
    client: Client, script: Script, port: int, trusted_hosts: Sequence[str] | None
) -> Flask:
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, TRUSTED_HOSTS=trusted_hosts)
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.globals.update(
        legend=legend, paired_bars=paired_bars, percent=percent, max_text=MAX_FREE_TEXT_LENGTH
    )
    survey = _Survey(client, script, port)
    app.get("/")(survey.show)
    app.post("/")(survey.submit)

    @app.errorhandler(CallError)
    def offer_retry(error: CallError) -> tuple[str, int]:
        app.logger.error("%s", error)
        return render_template("retry.html"), 503

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app
