// Sends the job, asks for what is missing, and offers the result.
import { byId, element, saveAs, showTabs } from "./dom.js";
import * as editor from "./editor.js";
import { showFindings, showReport } from "./report.js";

const WORLD_SIZE = "--world-size";
const status = byId("status");
let allowed = [];
let start = null;
let shown = null; // the request, the files that it gave, and the one on display
let latest = 0;

function request() {
  const given = [...byId("fact-fields").querySelectorAll("input")].filter((input) => input.value.trim());
  const files = editor.texts();
  return {
    files,
    model: Object.keys(files).find((name) => name.endsWith("config.json") && /"model_type"\s*:/.test(files[name])) ?? null,
    path: start,
    from: byId("from").value ? [byId("from").value, byId("release").value.trim()].filter(Boolean).join("@") : null,
    to: byId("to").value,
    engine: byId("engine").value || null,
    world_size: byId("world").valueAsNumber || null,
    to_world_size: byId("to-world").valueAsNumber || null,
    set: Object.fromEntries([
      ...[...byId("set").value.matchAll(/([^\s=]+)=(\S*)/g)].map(([, name, value]) => [name, value]),
      ...given.filter(({ name }) => name !== WORLD_SIZE).map(({ name, value }) => [name, value.trim()]),
    ]),
    allow: allowed,
  };
}

const post = (route, body) =>
  fetch(route, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

function say(text, kind = "") {
  status.textContent = text;
  status.className = kind;
}

async function convert() {
  const sent = request();
  if (!Object.keys(sent.files).length) return say("Paste a job first, or pick an example.");
  if (!byId("job").reportValidity()) return;
  const turn = ++latest;
  say("Converting…");
  let answer;
  try {
    answer = await (await post("api/convert", sent)).json();
  } catch {
    return say("The service does not answer. Is cfgx serve still running?", "error");
  }
  if (turn !== latest) return;
  const paths = Object.keys(answer.contents ?? {});
  showOutput(paths.length ? { sent, contents: answer.contents, path: paths.find((path) => !path.includes("/model/")) } : null);
  showReport(answer.summaries ? answer : null);
  ask(answer);
  showFindings(answer.needs?.length ? [] : answer.findings, (finding) => acceptance(answer, finding));
  if (answer.needs?.length) say("A fact is missing.", "warning");
  else if (!paths.length) say("Not converted.", "error");
  else if (!answer.ok) say("Converted, with errors: see below.", "error");
  else say(answer.inputs.length ? "Converted. The output has inputs to fill in." : "Converted.", "exact");
}

function acceptance(answer, finding) {
  const row = answer.ledger.find((each) => each.fate === "changed" && finding.message.startsWith(`${each.setting}: `));
  return row && (() => {
    allowed.push(row.setting);
    convert();
  });
}

// Fields stay once they are asked for, so that an answer can be corrected. The world size has its own.
function ask(answer) {
  const reasons = answer.findings.filter(({ code }) => code === "missing-input").map(({ message }) => message);
  const optional = (answer.inputs ?? []).filter(({ key }) => key).map(({ key, name }) => [key, `else the output needs ${name}`]);
  const wanted = answer.needs?.map((name, at) => [name, reasons[at]]) ?? optional;
  const fields = byId("fact-fields");
  for (const label of [...fields.children]) {
    if (!label.control.value || label.control.name === WORLD_SIZE) label.remove();
  }
  for (const [name, reason] of wanted) {
    if (byId("job").elements.namedItem(name)) continue;
    const input = element("input", { name });
    if (name === WORLD_SIZE) {
      Object.assign(input, { type: "number", min: 1, oninput: () => (byId("world").value = input.value) });
    }
    const title = name === WORLD_SIZE ? "World size (all ranks)" : name;
    fields.append(element("label", {}, element("b", {}, title), input, element("small", {}, reason)));
  }
  byId("facts-title").textContent = answer.needs?.length
    ? "The job does not say these, and they cannot be guessed"
    : "Facts that the job does not state (optional)";
  byId("facts").className = answer.needs?.length ? "needed" : "";
  byId("facts").hidden = !fields.children.length;
  if (answer.needs?.length) [...fields.querySelectorAll("input")].find(({ value }) => !value)?.focus();
  if (answer.findings[0]?.code === "several-jobs") offerStarts();
}

function offerStarts() {
  const choice = element("select", { name: "start", onchange: () => (start = choice.value) },
    ...Object.keys(editor.texts()).map((name) => element("option", {}, name)));
  start = choice.value;
  byId("fact-fields").append(element("label", {}, element("b", {}, "The file to start from"), choice));
  byId("facts").hidden = false;
}

function offerEngines() {
  const engines = catalog.engines[byId("to").value] ?? [];
  byId("engine").replaceChildren(...engines.map((name) => element("option", {}, name)));
  byId("engine").parentElement.hidden = !engines.length;
}

function showOutput(output) {
  shown = output;
  const inFolder = (path) => path.split("/").slice(2).join("/");
  const paths = new Map(Object.keys(output?.contents ?? {}).map((path) => [inFolder(path), path]));
  showTabs(byId("output-tabs"), [...paths.keys()], output && inFolder(output.path), (name) => showOutput({ ...output, path: paths.get(name) }));
  byId("output").textContent = output ? output.contents[output.path] : "";
  byId("output").classList.remove("stale");
  for (const id of ["copy", "download", "download-all"]) byId(id).disabled = !output;
}

function begin(files) {
  [allowed, start] = [[], null];
  latest++;
  editor.load(Object.entries(files));
  for (const id of ["from", "release", "world", "to-world", "set"]) byId(id).value = "";
  byId("release").disabled = true;
  byId("fact-fields").replaceChildren();
  byId("facts").hidden = true;
  showOutput(null);
  showReport(null);
  showFindings([]);
  say("");
}

function outdate() {
  if (!shown) return;
  byId("output").classList.add("stale");
  say("The job has changed; convert again.", "warning");
}

async function copy() {
  // The clipboard is offered only on loopback and over HTTPS.
  if (!navigator.clipboard) return getSelection().selectAllChildren(byId("output"));
  await navigator.clipboard.writeText(shown.contents[shown.path]);
  byId("copy").textContent = "Copied";
  setTimeout(() => (byId("copy").textContent = "Copy"), 1500);
}

async function downloadAll() {
  const response = await post("api/convert.zip", shown.sent);
  if (response.ok) saveAs(await response.blob(), "cfgx-out.zip");
  else showFindings((await response.json()).findings);
}

editor.start(outdate, convert);
byId("job").onsubmit = (event) => {
  event.preventDefault();
  convert();
};
byId("job").oninput = outdate;
byId("to").onchange = byId("from").onchange = byId("engine").onchange = ({ target }) => {
  allowed = []; // a difference was accepted for one direction only
  if (target === byId("to")) offerEngines();
  byId("release").disabled = !byId("from").value;
  if (Object.keys(editor.texts()).length) convert();
};
document.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) convert();
};
byId("clear").onclick = () => begin({});
byId("copy").onclick = copy;
byId("download").onclick = () => saveAs(new Blob([shown.contents[shown.path]]), shown.path.split("/").pop());
byId("download-all").onclick = downloadAll;

const catalog = await (await fetch("api/catalog")).json();
byId("from").append(...catalog.dialects.map((name) => element("option", {}, name)));
byId("to").append(...catalog.targets.map((name) => element("option", {}, name)));
for (const example of catalog.examples) {
  const onclick = () => {
    begin(example.files);
    byId("to").value = example.to;
    offerEngines();
    convert();
  };
  byId("examples").append(element("button", { type: "button", onclick }, example.title));
}
