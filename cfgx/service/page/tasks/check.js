// Check: what the rules find, and the fixes that are safe.
import { code, dim } from "../dom.js";
import { inPageTerms } from "../hints.js";
import { hardware } from "../service.js";
import { counted, edit, hardwareOptions } from "./parts.js";

export const check = {
  title: "Check",
  working: "Checking…",
  failed: "Not checked.",
  takesAnyFiles: true, // it checks every job among them
  options: hardwareOptions,
  request: (work, [job], opened) => ["fix", { ...job, ...hardware(work, opened) }],
  view(result) {
    const { answer, opened } = result;
    const fixes = answer.fixed.length;
    const { files, apply } = edit(result, fixes === 1 ? "Apply the fix" : `Apply the ${fixes} fixes`, "The fixes were applied to the text.");
    const jobs = !opened[0].path && answer.jobs.length > 0 && dim(`Checked ${[...new Set(answer.jobs)].join(", ")}.`);
    const skipped = answer.skipped.map(({ path, reason }) => dim("Not checked in full: ", code(path), ": ", inPageTerms(reason, { onlySet: true })));
    return { status: status(answer), scope: [fixes > 0 && apply, jobs, ...skipped], files };
  },
};

function status({ findings, jobs, skipped }) {
  const [errors, warnings] = ["error", "warning"].map((wanted) => findings.filter(({ severity }) => severity === wanted).length);
  if (errors || warnings) return [`Found ${counted(errors, "error")} and ${counted(warnings, "warning")}.`, errors ? "error" : "warning"];
  if (!jobs.length) return ["No job was found in these files.", "error"];
  return skipped.length ? ["No problems were found, but not everything could be checked.", "warning"] : ["No problems were found.", "good"];
}
