// Compare: two jobs side by side, and where they differ.
import { code, dim, section, table, tag } from "../dom.js";
import { sortedBy } from "../findings.js";
import { assignments, columns, coverage, learningRate, shown, sideBySide, smokeRun } from "./parts.js";

const SLOTS = ["first", "second"];
const WEIGHTS = ["training", "model", "rounding", "layout", "reporting"];

export const compare = {
  title: "Compare",
  working: "Comparing…",
  failed: "Not compared.",
  empty: "Paste or drop a job on each side.",
  slots: SLOTS,
  options: () => [],
  request: (work, [left, right]) => ["compare", { left, right }],
  view({ answer, request }) {
    const sides = [answer.left, answer.right];
    const own = sides.flatMap(({ findings }, at) => findings.map((finding) => ({ ...finding, slot: SLOTS[at] })));
    const unknown = answer.unknown.length > 0 && dim("Unknown, or not compared: ", code(answer.unknown.join(", ")), ".");
    const summary = sideBySide("Both jobs", sides.map(({ dialect }, at) => `${"AB"[at]}: ${dialect}`), answer.rows);
    return {
      status: status(answer),
      scope: [coverage(answer.covered), unknown],
      findings: [...own, ...answer.findings.slice(own.length)],
      report: [differences(answer.differences), columns(summary, learningRate(answer.chart)), smoke(request, sides)],
    };
  },
};

function status({ same_training: isSame, ok, scope }) {
  if (isSame === false) return ["The two jobs train differently.", "error"];
  if (!ok) return ["A job has errors, so fix them first.", "error"];
  if (isSame === null) return ["cfgx cannot determine whether the two jobs train the same.", "warning"];
  return [`The two jobs train the same, ${scope}.`, "good"];
}

function differences(found) {
  const value = (each) => code(shown(each) || "?");
  const cells = ({ key, left, right, weight, certain, note }) => [code(key), value(left), value(right), [tag(weight), !certain && " (not certain)"], note];
  return found.length > 0 && section("Differences", table("differences", ["Setting", "A", "B", "Affects", "Note"], sortedBy(found, "weight", WEIGHTS).map(cells)));
}

// The command takes one set of values for both jobs.
function smoke({ left, right }, sides) {
  const each = (given, values) => (given.some(Boolean) && values.every(Boolean) ? values : []);
  const options = {
    from: each([left.from, right.from], [left.from ?? sides[0].dialect, right.from ?? sides[1].dialect]),
    "world-size": each([left.world_size, right.world_size], sides.map(({ plan }) => plan.parallel.world)),
    "dataset-size": left.dataset_size ?? right.dataset_size,
    set: assignments({ ...right.set, ...left.set }),
  };
  const advice = `Save the files of each job in the folders A and B first.${options.set.length ? " The values in this command hold for both jobs." : ""}`;
  return smokeRun(["verify", `A/${left.path}`, `B/${right.path}`], options, advice);
}
