"""Send one message: a signed webhook, Slack's form of it, or an e-mail."""

import base64
import hmac
import html
import json
import secrets
import smtplib
import ssl
import time
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import httpx

from quantbench.errors import BadInput, Unreachable
from quantbench.loopback import is_loopback
from quantbench.protocol.monitoring import Alert, Event
from quantbench.settings import Settings

_TIMEOUT_SECONDS = 10
_SECRET_PREFIX = "whsec_"
_TLS_PORT = 465


@dataclass(frozen=True)
class Message:
    id: str  # the same on each try, so that a receiver can drop a repeat
    type: str
    subject: str
    body: str
    data: dict[str, Any]


def message_on(alert: Alert, event: Event, settings: Settings) -> Message:
    lines = [f"Schedule: {alert.schedule_name}", f"Model: {alert.model_name}"]
    for title, items in alert.sections.items() if event == "raised" else ():
        lines += [f"{title}:", *(f"- {each}" for each in items)]
    if settings.public_url:
        lines.append(f"{settings.public_url.rstrip('/')}/schedules/{alert.schedule_id}")
    return Message(
        id=f"alert-{alert.id}-{alert.created_at:%Y%m%d%H%M%S}-{event}",
        type=f"alert.{event}",
        subject=alert.message if event == "raised" else f"Resolved: {alert.message}",
        body="\n".join(lines),
        data=alert.model_dump(mode="json"),
    )


def new_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def post(message: Message, url: str, secret: str, *, for_slack: bool) -> None:
    """Signed as Standard Webhooks describes. Errors leave the URL out: Slack's is a secret."""
    text = f"{message.subject}\n{message.body}"
    # In Slack, <!channel> in a model's name would call everyone.
    slack = {"text": html.escape(text, quote=False)}
    whole = {"type": message.type, "text": text, "data": message.data}
    content, now = json.dumps(slack if for_slack else whole).encode(), int(time.time())
    key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{message.id}.{now}.".encode() + content, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(now),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    how: Any = {"timeout": _TIMEOUT_SECONDS, "trust_env": not is_loopback(httpx.URL(url).host)}
    try:
        with httpx.stream("POST", url, content=content, headers=headers, **how) as response:
            if not response.is_success:
                raise Unreachable(f"It answered {response.status_code}.", "Check the address.")
    except (httpx.HTTPError, UnicodeError) as error:
        raise Unreachable(
            f"It did not respond ({type(error).__name__}).", "Check the address."
        ) from error


def mail(message: Message, address: str, settings: Settings) -> None:
    letter = EmailMessage()
    letter["Subject"] = f"[quantbench] {' '.join(message.subject.split())}"
    letter["From"], letter["To"] = settings.mail_from, address
    letter["Date"], letter["Message-ID"] = formatdate(), make_msgid(domain="quantbench")
    letter.set_content(f"{message.subject}\n\n{message.body}", cte="quoted-printable")
    try:
        _send(letter, mail_server(settings))
    except ssl.SSLCertVerificationError as error:
        raise Unreachable(
            f"The mail server's certificate is not trusted: {error.verify_message.rstrip('.')}.",
            "If your own authority signed it, add that to the system's, or to SSL_CERT_FILE.",
        ) from error
    except (OSError, ValueError) as error:
        raise Unreachable(
            f"The mail server failed: {error!s:.200}.", "Check QUANTBENCH_SMTP_URL."
        ) from error


def _send(letter: EmailMessage, url: SplitResult) -> None:
    host, tls = url.hostname or "", ssl.create_default_context()
    place: Any = {"host": host, "port": url.port or 0, "timeout": _TIMEOUT_SECONDS}
    is_tls = url.scheme == "smtps" or url.port == _TLS_PORT
    if not (is_tls or url.username):
        # TLS is then optional, and with any certificate it is better than none (RFC 7435).
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with smtplib.SMTP_SSL(**place, context=tls) if is_tls else smtplib.SMTP(**place) as server:
        server.ehlo_or_helo_if_needed()
        # A password never crosses a network in the clear.
        if not (is_tls or is_loopback(host)) and (url.username or server.has_extn("starttls")):
            server.starttls(context=tls)
        if url.username:
            server.login(unquote(url.username), unquote(url.password or ""))
        server.send_message(letter)


def mail_server(settings: Settings) -> SplitResult:
    url = urlsplit(settings.smtp_url.get_secret_value() if settings.smtp_url else "")
    if url.scheme not in ("smtp", "smtps") or not url.hostname:
        raise BadInput(
            "This server has no way to send e-mail.",
            "Set QUANTBENCH_SMTP_URL to smtp://USER:PASSWORD@HOST:PORT, or to smtps://….",
        )
    return url
