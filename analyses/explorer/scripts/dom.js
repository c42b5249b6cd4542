// Making nodes. Text from prompts and models reaches the page only as text nodes.

const $ = (id) => document.getElementById(id);
const SVG_TAGS = new Set(["svg", "g", "path", "rect", "circle", "text"]);

/** Functions among the attributes are listeners. Absent attributes and children are left out. */
function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else setAttribute(node, name, value);
  }
  fill(node, ...children);
  return node;
}

function setAttribute(node, name, value) {
  if (value === false || value == null) node.removeAttribute(name);
  else node.setAttribute(name, value);
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** Redraws controls, and leaves the keyboard on the one in the same place. */
function keepingFocus(node, redraw) {
  const controls = () => [...node.querySelectorAll("a, button, select")];
  const place = controls().indexOf(document.activeElement);
  redraw();
  if (place >= 0 && !node.contains(document.activeElement)) controls()[place]?.focus();
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const fixed = (p) => (p == null ? "–" : p.toFixed(2));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const gradeClass = (grade) => ["zero", "one"][grade] ?? "none";
const dot = (grade) => make("i", { class: `dot ${gradeClass(grade)}` });

/** A chance, on the colour of the grade that it favours. */
function chip(p) {
  if (p == null) return make("span", { class: "chip" });
  const strength = Math.round(Math.abs(p - 0.5) * 110);
  const colour = `color-mix(in srgb, var(--${p > 0.5 ? "one" : "zero"}) ${strength}%, var(--wash))`;
  return make("span", { class: "chip", style: `background:${colour}` }, fixed(p));
}
