"""onnxruntime-node in Node.js, and onnxruntime-web in headless Chromium."""

from __future__ import annotations

import functools
import http.server
import json
import os
import secrets
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

# Both hosts run this, and each gives it `ort`, `read`, `write` and `explain`.
TRIAL = """
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
let session;

async function trial({optimize, feeds}) {
  try {
    if (!feeds) {
      await session?.release?.();
      session = undefined;
      const options = {graphOptimizationLevel: optimize ? "all" : "disabled", logSeverityLevel: 4};
      session = await ort.InferenceSession.create(await read("model"), options);
      return {};
    }
    const tensors = {};
    for (const [index, {name, type, dims, texts}] of feeds.entries()) {
      const data = texts ?? new ARRAYS[type]((await read(`feed${index}`)).buffer);
      tensors[name] = new ort.Tensor(type, data, dims);
    }
    const results = await session.run(tensors);
    const outputs = [];
    for (const [index, name] of session.outputNames.entries()) {
      const {type, dims, data} = results[name];
      if (type !== "string") {
        await write(`output${index}`, new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
      }
      outputs.push({name, type, dims, texts: type === "string" ? data : null});
    }
    return {outputs};
  } catch (thrown) {
    return explain(thrown);
  }
}
"""

NODE = """
const fs = require("fs"), path = require("path");
const [, library, folder] = process.argv;
const ort = require(library);
const read = name => new Uint8Array(fs.readFileSync(path.join(folder, name)));
const write = (name, bytes) => fs.writeFileSync(path.join(folder, name), bytes);
const explain = thrown => ({error: String(thrown?.message ?? thrown)});
(async () => {
  for await (const line of require("readline").createInterface({input: process.stdin})) {
    console.log("\\nreply " + JSON.stringify(await trial(JSON.parse(line))));
  }
})();
"""

WEB = """
const read = async name => new Uint8Array(await (await fetch(name, {cache: "no-store"})).arrayBuffer());
const write = (name, bytes) => fetch(name, {method: "PUT", body: new Blob([bytes])});

let memory, table;
for (const name of ["instantiate", "instantiateStreaming"]) {
  const instantiate = WebAssembly[name];
  WebAssembly[name] = async (source, imports = {}) => {
    const made = await instantiate(source, imports);
    const parts = [(made.instance ?? made).exports, ...Object.values(imports)].flatMap(Object.values);
    memory = parts.find(part => part instanceof WebAssembly.Memory) ?? memory;
    table = parts.find(part => part instanceof WebAssembly.Table) ?? table;
    return made;
  };
}

// A thrown number is the address of a C++ exception, whose third virtual function is what().
function explain(thrown) {
  if (typeof thrown !== "number") {
    return {error: String(thrown?.message ?? thrown), broken: thrown instanceof WebAssembly.RuntimeError};
  }
  try {
    const word = address => new DataView(memory.buffer).getUint32(address, true);
    const start = table.get(word(word(thrown) + 8))(thrown) >>> 0;
    const bytes = new Uint8Array(memory.buffer);
    const what = new TextDecoder().decode(bytes.slice(start, bytes.indexOf(0, start)));
    return {error: `${what} (thrown as the bare number ${thrown})`, broken: true};
  } catch {
    return {error: `the bare number ${thrown}, with no message at that address`, broken: true};
  }
}
"""

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def find_browser() -> str:
    names = [os.environ["WHYNX_CHROMIUM"]] if os.environ.get("WHYNX_CHROMIUM") else BROWSERS
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        raise ImportError(f"there is no `{names[0]}` to run")
    return program


class Node:
    def __init__(self, package: Path, folder: Path) -> None:
        node = shutil.which("node")
        if node is None:
            raise ImportError("there is no `node` on PATH")
        self.command = [node, "-e", TRIAL + NODE, str(package), str(folder)]
        self.process: Any = None

    def trial(self, request: dict[str, Any]) -> Any:
        if self.process is None or self.process.poll() is not None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, encoding="utf-8")
        print(json.dumps(request), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("reply "):
                return json.loads(line[len("reply ") :])
        raise subprocess.CalledProcessError(self.process.wait(), "node")


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves the library and the folder of tensors, to whoever knows the secret."""

    def __init__(self, *arguments: Any, secret: str, folders: list[Path]) -> None:
        self.secret, self.folders = secret, folders
        super().__init__(*arguments)

    def translate_path(self, path: str) -> str:
        prefix, _, name = path.rpartition("/")
        if prefix != f"/{self.secret}" or Path(name).name != name:
            return ""
        found = (folder / name for folder in self.folders if (folder / name).is_file())
        return str(next(found, self.folders[0] / name))

    def do_PUT(self) -> None:
        path = Path(self.translate_path(self.path))
        allowed = path.parent == self.folders[0]
        if allowed:
            path.write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204 if allowed else 403)
        self.end_headers()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class Web:
    def __init__(self, package: Path, folder: Path) -> None:
        from playwright.sync_api import sync_playwright

        program = find_browser()
        (folder / "page.html").write_text(
            f'<script>{TRIAL}{WEB}</script><script src="ort.min.js"></script>'
            "<script>ort.env.wasm.numThreads = 1;"
            'ort.env.wasm.wasmPaths = new URL(".", location).href</script>'
        )
        secret = secrets.token_hex(16)
        handler = functools.partial(Files, secret=secret, folders=[folder, package / "dist"])
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.address = f"http://127.0.0.1:{server.server_port}/{secret}/page.html"
        self.browser = sync_playwright().start().chromium.launch(executable_path=program, args=QUIET)
        self.page: Any = None
        processes = self.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        self.process_groups = [process["id"] for process in processes if process["type"] == "browser"]

    def trial(self, request: dict[str, Any]) -> Any:
        if self.page is None:
            self.page = self.browser.new_page()
            self.page.goto(self.address)
        reply = {"broken": True}
        try:
            reply = self.page.evaluate("request => trial(request)", request)
        finally:
            if reply.get("broken"):  # C++ that was left halfway cannot be trusted again
                page, self.page = self.page, None
                page.close()
        return reply


class Runtime:
    def __init__(self, package: str, optimize: str = "on") -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        if optimize not in ("on", "off"):
            raise ValueError(f"optimize is on or off, not {optimize!r}")
        root = Path(package).resolve()
        if not (root / "package.json").exists():
            raise ImportError(f"{root.name} is not installed in {root.parent}")
        manifest = json.loads((root / "package.json").read_bytes())
        self.module, self.version, self.optimize = str(root), manifest["version"], optimize == "on"
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        self.host = (Web if manifest["name"] == "onnxruntime-web" else Node)(root, self.folder)
        self.process_groups = getattr(self.host, "process_groups", [])  # Playwright detaches the browser
        self.loaded: str | None = None

    def load(self, model: str, shapes: dict[str, list[int]]) -> Any:
        self.open(model)
        return functools.partial(self.run, model)

    def open(self, model: str) -> None:
        shutil.copyfile(model, self.folder / "model")
        self.ask(optimize=self.optimize)
        self.loaded = model

    def run(self, model: str, feeds: dict[str, Any]) -> dict[str, Any]:
        if self.loaded != model:
            self.open(model)
        entries = []
        for index, (name, feed) in enumerate(feeds.items()):
            entry = {"name": name, "type": feed.dtype.name, "dims": list(feed.shape)}
            if feed.dtype.kind in "OU":
                entry.update(type="string", texts=feed.ravel().tolist())
            else:
                feed.tofile(self.folder / f"feed{index}")
            entries.append(entry)
        return {
            output["name"]: (
                np.array(output["texts"], object)
                if output["type"] == "string"
                else np.fromfile(self.folder / f"output{index}", output["type"])
            ).reshape(output["dims"])
            for index, output in enumerate(self.ask(feeds=entries)["outputs"])
        }

    def ask(self, **request: Any) -> Any:
        loaded, self.loaded = self.loaded, None
        reply = self.host.trial(request)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        self.loaded = loaded
        return reply
