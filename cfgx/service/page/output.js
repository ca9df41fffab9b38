// The pane that shows the files of a result, and saves them. Those of a stale result cannot be taken.
import { byId, redraw, saveAs, showTabs } from "./dom.js";
import { highlighted } from "./highlight.js";
import { send, UNREACHABLE } from "./service.js";
import { update } from "./store.js";

const NONE = {};
let chosen;

export function showOutput(files = NONE, request, isStale) {
  const names = Object.keys(files);
  const name = names.includes(chosen) ? chosen : (names.find((each) => !each.startsWith("model/")) ?? names[0]);
  showTabs(byId("output-tabs"), names, name, (picked) => {
    chosen = picked;
    update({});
  });
  redraw(byId("output"), files[name], () => name && highlighted(name, files[name]));
  const actions = {
    copy: () => copy(name, files[name]),
    download: () => saveAs(new Blob([files[name]]), name.split("/").pop()),
    "download-all": () => downloadAll(request),
  };
  for (const [id, onclick] of Object.entries(actions)) Object.assign(byId(id), { onclick, disabled: !name || isStale });
}

async function copy(name, text) {
  try {
    await navigator.clipboard.writeText(text);
    update({ notice: `${name} was copied.` });
  } catch {
    // The clipboard is offered only on loopback and over HTTPS.
    getSelection().selectAllChildren(byId("output"));
    update({ notice: "The browser does not let the page copy. The text is selected, so press Ctrl+C." });
  }
}

async function downloadAll(request) {
  try {
    const response = await send("convert.zip", request);
    if (response.ok) saveAs(await response.blob(), "cfgx-out.zip");
    update({ problem: response.ok ? "" : `The archive was not made: ${(await response.json()).findings[0].message}` });
  } catch {
    update({ problem: UNREACHABLE });
  }
  byId("status").scrollIntoView({ block: "nearest" });
}
