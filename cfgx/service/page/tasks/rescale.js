// Rescale: the job's own files, edited for another number of ranks.
import { button, code, dim } from "../dom.js";
import { editors } from "../editor.js";
import { withAnswers, withFacts } from "../job.js";
import { count, hardware } from "../service.js";
import { assignments, counted, edit, hardwareOptions, sideBySide } from "./parts.js";

export const rescale = {
  title: "Rescale",
  working: "Rescaling…",
  failed: "Not rescaled.",
  unready: ({ first }) => (first.facts.toWorld ? "" : "Enter the new number of ranks in New ranks."),
  options: hardwareOptions,
  request: (work, [job], opened) => ["rescale", { ...job, ...hardware(work, opened), to_world_size: count(work.first.facts.toWorld) }],
  view(result) {
    const { answer, work, request } = result;
    if (!answer.after) {
      const offer = (ranks) => [" ", button(String(ranks), () => editors.first.commit(withFacts(work.first, { toWorld: String(ranks) })), "action")];
      return { status: [this.failed, "error"], scope: answer.nearest.length > 0 && dim("These numbers of ranks work:", answer.nearest.flatMap(offer)) };
    }
    const { world, nodes, ranks_per_node: each, values } = answer.launch;
    const given = assignments(values).join(" ");
    // The facts that described the old launch must follow the edit.
    const adjust = (job) => {
      const { "--world-size": _, ...answers } = job.answers;
      const set = assignments({ ...request.set, ...values }).map((pair) => (/\s/.test(pair) ? pair.replace(/=(.*)/, '="$1"') : pair));
      return withFacts(withAnswers(job, answers), { toWorld: "", world: request.world_size ? String(world) : "", set: given ? set.join(" ") : job.facts.set });
    };
    const { files, apply } = edit(result, "Apply to the job", `The job was edited for ${counted(world, "rank")}.`, adjust);
    const done = answer.diff ? `Rescaled to ${counted(world, "rank")}` : `The files need no edit for ${counted(world, "rank")}`;
    return {
      status: answer.ok ? [`${done}, with the same global batch.`, "good"] : ["The edited job has errors.", "error"],
      scope: [
        answer.ok && answer.diff && apply,
        dim(nodes && each ? `Start it on ${counted(nodes, "node")} with ${counted(each, "rank")} each` : `Start it on ${counted(world, "rank")}`, given && [", and with ", code(given)], "."),
      ],
      files,
      report: sideBySide("The job, before and after", ["before", "after"], answer.rows),
    };
  },
};
