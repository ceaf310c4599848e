import base64
import contextlib
import functools
import http.server
import threading


@contextlib.contextmanager
def served(folder, login=None):
    """Serve a folder on loopback, and give its HOST:PORT. `login` is USER:PASSWORD."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            expected = login and f"Basic {base64.b64encode(login.encode()).decode()}"
            if login and self.headers["Authorization"] != expected:
                return self.send_error(401)
            return super().send_head()

        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
