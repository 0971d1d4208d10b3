import ssl
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A throwaway CA: its certificate's file, and server contexts for the right name and for a wrong one."""
    ca = pytest.importorskip("trustme").CA()
    file = tmp_path_factory.mktemp("ca") / "ca.pem"
    ca.cert_pem.write_to_path(str(file))
    right, wrong = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    ca.issue_cert("127.0.0.1").configure_cert(right)
    ca.issue_cert("other.test").configure_cert(wrong)
    return SimpleNamespace(file=file, right=right, wrong=wrong)
