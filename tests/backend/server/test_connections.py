"""The database behind a real pooler, and Redis and mail servers with certificates of their own."""

import ssl
from contextlib import ExitStack, closing

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink
from aiosmtpd.smtp import AuthResult

from quantbench.errors import BadInput, Unreachable
from quantbench.planning.dag import Outcome
from quantbench.server.monitoring import messages
from quantbench.server.queue import registry
from quantbench.server.queue.broker import Broker
from quantbench.settings import Settings
from quantbench_cli.service.startup import open_installation
from tests.backend.server.bench import Bench
from tests.e2e.service.backends import free_ports, pgbouncer, redis_with_tls, self_signed


@pytest.mark.parametrize("stack", ["fleet"], indirect=True)
def test_workers_that_share_a_poolers_connection_check_in_and_do_jobs(stack):
    with ExitStack() as cleanup:
        pooled = cleanup.enter_context(pgbouncer(stack.folder, stack.values["database_url"]))
        stack.values["database_url"] = pooled
        workers = {name: cleanup.enter_context(open_installation(stack.settings)) for name in "ab"}
        bench = Bench(workers["a"], stack.folder)
        run_id = bench.start_run(*(f"v{number}" for number in range(14)))

        for _ in range(7):  # psycopg would prepare a statement at its sixth use
            for name, worker in workers.items():
                registry.check_in(worker.database, name, "cpu", None)
                assert worker.leases.finish(
                    worker.leases.claim_next(name, []), Outcome(failure=".")
                )

        assert list(bench.statuses(run_id).values()).count("failed") == 14


def test_redis_over_tls_must_show_a_trusted_certificate_for_its_name(tmp_path):
    (port,) = free_ports(1)

    def check(host, query=""):
        with closing(Broker(Settings(broker_url=f"rediss://{host}:{port}/0{query}"))) as broker:
            broker.check()
            broker.send(1)

    with redis_with_tls(tmp_path, port) as certificate:
        check("127.0.0.1", f"?ssl_ca_certs={certificate}")
        check("localhost", "?ssl_cert_reqs=CERT_NONE")
        with pytest.raises(Unreachable, match=r"self.signed certificate"):
            check("127.0.0.1")
        with pytest.raises(Unreachable, match="not valid for 'localhost'"):
            check("localhost", f"?ssl_ca_certs={certificate}")
        with pytest.raises(BadInput, match="ssl_cert_reqs cannot be 'yes'"):
            check("127.0.0.1", "?ssl_cert_reqs=yes")


@pytest.fixture
def relay(tmp_path, request, monkeypatch):
    """Starts one with a self-signed certificate, as if on another machine, and gives its port."""
    monkeypatch.setattr(messages, "is_loopback", lambda _: False)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*self_signed(tmp_path))

    def start(*, starttls):
        how = {"tls_context": tls, "require_starttls": True} if starttls else {"ssl_context": tls}
        how["authenticator"] = lambda *_: AuthResult(success=True)
        server = Controller(Sink(), "127.0.0.1", *free_ports(1), **how)
        server.start()
        request.addfinalizer(server.stop)
        return server.port

    return start


def mail(url):
    """Raises unless the server has accepted the letter."""
    messages.mail(messages.Message("1", "test", "Hello", "", {}), "a@b", Settings(smtp_url=url))


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_a_self_signed_relay_gets_mail_but_no_password(relay, tmp_path, monkeypatch):
    address = f"127.0.0.1:{relay(starttls=True)}"

    mail(f"smtp://{address}")
    with pytest.raises(Unreachable, match=r"not trusted.*SSL_CERT_FILE"):
        mail(f"smtp://ada:secret@{address}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    mail(f"smtp://ada:secret@{address}")


def test_the_port_of_smtps_implies_it(relay, tmp_path, monkeypatch):
    monkeypatch.setattr(messages, "_TLS_PORT", port := relay(starttls=False))

    with pytest.raises(Unreachable, match="not trusted"):
        mail(f"smtp://127.0.0.1:{port}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    mail(f"smtp://127.0.0.1:{port}")
