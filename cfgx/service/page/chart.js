// The learning-rate curves, before and after.
import { element } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [560, 250, 64, 535, 12, 212];
const SIDES = ["source", "target"];

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function chart(curves, names) {
  const points = curves.filter(Boolean).flat();
  if (!points.length) return [element("p", { className: "dim" }, "The job does not show its schedule.")];
  const lastStep = Math.max(1, ...points.map(([step]) => step));
  const peak = Math.max(...points.map(([, rate]) => rate)) || 1;
  const x = (step) => LEFT + ((RIGHT - LEFT) * step) / lastStep;
  const y = (rate) => BOTTOM - ((BOTTOM - TOP) * rate) / peak;
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    shape("line", { x1: LEFT, x2: RIGHT, y1: y(share * peak), y2: y(share * peak) }),
    shape("text", { x: LEFT - 6, y: y(share * peak) + 4, "text-anchor": "end" }, share ? (share * peak).toExponential(1) : "0"),
    shape("text", { x: x(share * lastStep), y: BOTTOM + 17, "text-anchor": share < 1 ? "middle" : "end" }, Math.round(share * (lastStep + 1)).toLocaleString("en")),
  ]);
  parts.push(shape("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 3, "text-anchor": "middle" }, "optimizer step"));
  curves.forEach((curve, side) => {
    const line = curve?.map(([step, rate]) => `${x(step)},${y(rate)}`).join(" ");
    if (line) parts.push(shape("polyline", { class: SIDES[side], points: line }));
  });
  const keys = curves.map((curve, side) =>
    element("span", { className: `key ${SIDES[side]}` }, names[side], curve ? "" : " (unknown)"),
  );
  const label = "The learning rate at each step, before and after";
  return [shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, ...parts), element("p", {}, ...keys)];
}
