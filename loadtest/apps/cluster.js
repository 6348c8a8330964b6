// The drills' application for Node: two processes behind one socket, as `node cluster.js HOST PORT`.
// Its query makes it misbehave as the sample worker does. It prints each request, and DIED before it dies.

const cluster = require("node:cluster");
const { writeSync } = require("node:fs");
const http = require("node:http");

const [host, port] = process.argv.slice(2);
const body = JSON.stringify({ worker: process.env.WORKER ?? "" });

function die() {
  writeSync(1, "DIED\n");
  process.exit(70);
}

function serve(request, response) {
  writeSync(1, `${request.method} ${request.url}\n`);
  const query = new URLSearchParams(request.url.split("?")[1]);
  const takes = parseFloat(query.get("sleep") ?? process.env.SERVICE ?? 0);
  if (query.get("crash") === "") die();
  if (query.has("crash")) setTimeout(die, takes + parseFloat(query.get("crash")));
  if (query.has("hang")) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, parseFloat(query.get("hang")));
  request.resume();
  response.statusCode = Number(query.get("status") ?? 200);
  setTimeout(() => response.end(body), takes);
}

if (cluster.isPrimary) {
  cluster.fork();
  cluster.fork();
  cluster.on("exit", () => cluster.fork());
} else {
  http.createServer(serve).listen(Number(port), host);
}
