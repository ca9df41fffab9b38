// Colours code. Each language is one pattern, whose group names are the style sheet's classes.
import { element } from "./dom.js";

const QUOTED = String.raw`"(?:\\[^]|[^"\\])*"`;
const NUMBER = String.raw`(?<![\w.-])-?\d[\d_]*(?:\.\d+)?(?:e[-+]?\d+)?(?![\w.])`;
const COMMENT = String.raw`(?<!\S)#.*`;
const words = (list) => String.raw`(?<![\w./-])(?:${list.replaceAll(" ", "|")})(?![\w./=-])`;
const language = (groups) => new RegExp(Object.entries(groups).map(([name, source]) => `(?<${name}>${source})`).join("|"), "gm");

const SHELL = language({
  comment: COMMENT,
  string: `${QUOTED}|'[^']*'`,
  name: String.raw`\$(?:\{[^}\n]*\}|\w+)|(?<!\S)--?[a-zA-Z][\w.-]*`,
  keyword: words("if then elif else fi for in do done while case esac function export local set exec source exit"),
  number: NUMBER,
});
const YAML = language({ comment: COMMENT, name: String.raw`[\w.-]+(?=:(?: |$))`, string: QUOTED, keyword: words("true false null"), number: NUMBER });
const LANGUAGES = {
  py: language({
    comment: "#.*",
    string: String.raw`"""[^]*?"""|'''[^]*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'`,
    keyword: String.raw`\b(?:and|as|assert|break|class|continue|def|elif|else|except|finally|for|from|if|import|in|is|lambda|not|or|pass|raise|return|try|while|with|yield|None|True|False)\b`,
    name: String.raw`(?<=\b(?:def|class) )\w+`,
    number: NUMBER,
  }),
  json: language({ name: String.raw`${QUOTED}(?=\s*:)`, string: QUOTED, keyword: words("true false null"), number: NUMBER }),
  diff: language({ comment: String.raw`^(?:@@|\+\+\+ |--- ).*`, added: String.raw`^\+.*`, removed: "^-.*" }),
  yaml: YAML,
  yml: YAML,
  sh: SHELL,
  slurm: SHELL,
  sbatch: SHELL,
};

export function highlighted(name, text) {
  const pattern = LANGUAGES[name.split(".").pop()];
  const holder = element("span");
  let end = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    const kind = Object.keys(match.groups).find((group) => match.groups[group] !== undefined);
    holder.append(text.slice(end, match.index), element("span", { className: `syntax-${kind}` }, match[0]));
    end = match.index + match[0].length;
  }
  holder.append(text.slice(end));
  return holder;
}
