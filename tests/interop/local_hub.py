"""A stand-in for the Hugging Face Hub on loopback, with the routes that its client reads."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

NAME = "someone/model"
BOT, TITLE = "SFconvertbot", "Adding `safetensors` variant of this model"
DATE = "2024-01-01T00:00:00.000Z"


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.refs, self.files, self.history, self.discussions = {}, {}, {}, []
        self.requests = []
        self.is_mirror = False  # One that does not say why it answers 404.
        self.failing = {}  # The status for paths that end so.

    def commit(self, files, ref="main", onto="main"):
        parent = self.refs.get(onto)
        self.refs[ref] = commit = hashlib.sha1(str(len(self.files)).encode()).hexdigest()
        self.files[commit] = self.files.get(parent, {}) | files
        self.history[commit] = [commit, *self.history.get(parent, [])]
        return commit

    def pull_request(self, files, author=BOT, title=TITLE, status="open"):
        number = len(self.discussions) + 1
        discussion = {"num": number, "title": title, "status": status, "author": {"name": author}}
        discussion |= {"isPullRequest": files is not None, "createdAt": DATE}
        self.discussions.append(discussion | {"repo": {"name": NAME, "type": "model"}})
        return files is not None and self.commit(files, f"refs/pr/{number}")

    def answer(self, path, query):
        """The status, headers and body."""
        for ending, status in self.failing.items():
            if path.endswith(ending):
                return status, {}, b""
        if path == f"/api/models/{NAME}/discussions":  # One a page, and with no filter applied.
            page = int(query["p"][0])
            shown = self.discussions[page : page + 1]
            return as_json({"discussions": shown, "start": page, "count": len(self.discussions)})
        if not path.startswith((f"/{NAME}/resolve/", f"/api/models/{NAME}/commits/")):
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        revision, _, file = path.partition(NAME)[2].split("/", 2)[2].partition("/")
        commit = self.refs.get(unquote(revision), revision)
        if commit not in self.files:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if not file:
            fields = {"authors": [], "date": DATE, "title": "", "message": ""}
            return as_json([{"id": each} | fields for each in self.history[commit]])
        headers = {"X-Repo-Commit": commit}
        if (body := self.files[commit].get(file)) is None:
            return 404, {} if self.is_mirror else headers | {"X-Error-Code": "EntryNotFound"}, b""
        return 200, headers | {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}, body


def as_json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        self.server.requests.append((self.command, url.path))
        status, headers, body = self.server.answer(url.path, parse_qs(url.query))
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass
