"""Downloads, from a mirror of the Hub on this machine."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.language_models import byte_tokenizer, random_model, save_folder
from support.processes import run_in_new_process

LOADING = """
import cldnn
from cldnn.llm.sources import locate

try:
    print(*sorted(path.name for path in locate("someone/model").iterdir()))
except cldnn.Error as error:
    print(error)
"""


class Mirror(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = self.server.folder / self.path.rpartition("/")[2]
        body = path.read_bytes() if path.is_file() else b""
        status, headers = (200, {}) if body else self.server.answer_if_missing
        headers = headers | {"ETag": hashlib.sha1(body).hexdigest(), "X-Repo-Commit": "c" * 40}
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.mark.parametrize(
    ("answer_if_missing", "printed"),
    [
        ((404, {"X-Error-Code": "EntryNotFound"}), "model.safetensors tokenizer.json"),
        ((404, {}), "model.safetensors tokenizer.json"),
        ((403, {}), "Hugging Face did not give it"),
    ],
)
def test_only_a_file_that_is_missing_is_done_without(tmp_path, answer_if_missing, printed):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.folder = save_folder(random_model(), tmp_path / "model", byte_tokenizer())
        server.answer_if_missing = answer_if_missing
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        output, _ = run_in_new_process(LOADING, HF_ENDPOINT=endpoint, HF_HOME=tmp_path, NO_PROXY="127.0.0.1")
        server.shutdown()
    assert printed in output
