// Memory: a bar for each GPU and each node, against what the hardware holds.
import { code, dim, element, list, section } from "../dom.js";
import { inPageTerms } from "../hints.js";
import { hardware } from "../service.js";
import { hardwareOptions } from "./parts.js";

const PARTS = { weights: "weights", gradients: "gradients", optimizer: "optimizer state", activations: "activations", buffers: "buffers" };
const amount = (bytes) => (bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${Math.ceil(bytes / 1e8) / 10} GB`);

export const memory = {
  title: "Estimate",
  working: "Estimating…",
  failed: "Not estimated.",
  options: hardwareOptions,
  request: (work, [job], opened) => ["memory", { ...job, ...hardware(work, opened) }],
  view({ answer }) {
    const { gpu, host_memory: node } = answer.hardware;
    const stages = answer.stages.map((stage) => [answer.stages.length > 1 ? `Pipeline stage ${stage.stage}` : "Each GPU", stage]);
    const building = [["each GPU", answer.building.gpu], ["each node", answer.building.host]].filter(([, bytes]) => bytes);
    const remedy = ({ reason, settings }) => [reason, " ", code([settings].flat().join(" "))];
    return {
      status: status(answer),
      bars: [
        dim(`${Number((answer.parameters / 1e9).toPrecision(3))}B parameters; ${answer.layout}`),
        section("GPU memory", bars(stages, gpu?.name, gpu?.memory), legend(answer.gpu)),
        section("Host memory", bars([["Each node", answer.host]], "The node", node), legend(answer.host)),
        answer.nvme > 0 && dim(`On NVMe: ${amount(answer.nvme)}.`),
        building.length > 0 && dim(`While the model is built: ${building.map(([where, bytes]) => `${amount(bytes)} on ${where}`).join(", ")}.`),
        answer.remedies.length > 0 && section("To make it fit", list(answer.remedies.map(remedy))),
      ],
      report: answer.assumptions.length > 0 && section("Assumptions", list(answer.assumptions.map((text) => inPageTerms(text)))),
    };
  },
};

function status({ fits, gpu, findings, hardware: given }) {
  const needs = `It needs about ${amount(gpu.total)} on each GPU${gpu.activations ? "" : ", plus activations"}.`;
  if (fits === false) return [`The job does not fit. ${needs}`, "error"];
  if (findings.some(({ severity }) => severity === "error")) return [`The job has errors. ${needs}`, "error"];
  if (!given.gpu) return [`${needs} Choose a GPU to see whether it fits.`, ""];
  return gpu.activations ? [`The job fits. ${needs}`, "good"] : [`The job fits without its activations. ${needs}`, "warning"];
}

function bars(rows, holder, room) {
  const scale = Math.max(room ?? 0, ...rows.map(([, { total }]) => total)) || 1;
  const piece = (className, bytes, title) => {
    const node = element("span", { className, title: `${title}: ${amount(bytes)}` });
    node.style.width = `${(100 * bytes) / scale}%`;
    return node;
  };
  const bar = (label, bytes, pieces) => element("div", { className: "meter" },
    element("span", {}, label), element("b", { className: bytes > room && room ? "error" : "" }, amount(bytes)), element("div", {}, pieces));
  return [
    ...rows.map(([label, usage]) => bar(label, usage.total, Object.entries(PARTS).map(([part, title]) => piece(`part-${part}`, usage[part], title)))),
    room && bar(holder, room, piece("part-room", room, holder)),
  ];
}

const legend = (usage) => element("p", { className: "legend" }, Object.entries(PARTS).map(([part, title]) =>
  usage[part] > 0 && element("span", {}, element("i", { className: `part-${part}` }), `${title} ${amount(usage[part])}`)));
