"use strict";
// Text from prompts and models reaches the page only as text nodes.
const { prompts, arms, opening, first } = JSON.parse(document.getElementById("payload").textContent);
const $ = (id) => document.getElementById(id);
const PLOT = { left: 34, right: 790, top: 20, bottom: 204 };

function make(tag, attributes = {}, ...children) {
  const drawn = ["path", "rect", "circle", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

function markCurrent(nodes, isCurrent) {
  [...nodes].forEach((node, place) => {
    if (isCurrent(node, place)) node.setAttribute("aria-current", "true");
    else node.removeAttribute("aria-current");
  });
}

const shade = (p) => p === null ? "" : `background: rgba(${p > 0.5 ? "213,94,0" : "0,114,178"},${Math.abs(p - 0.5) * 0.6 + 0.04})`;
const fixed = (p) => p === null ? "–" : p.toFixed(2);
const chip = (p, text = fixed(p)) => make("span", { class: "chip", style: shade(p) }, text);
const gradeOf = (response) => response.grade === null ? "ungradable" : `graded ${response.grade}`;
const isMeasured = (response) => response.measured.slice(1, -1).some((p) => p !== null);
const divider = () => make("span", { class: "divider" }, "end of reasoning");
const endsReasoning = (response, step) => step > 0 && step === response.reasoning_sentences && step < response.sentences.length;

function fillList(list, shown, open, current) {
  list.replaceChildren(...shown.map((prompt) => {
    const rate = chip(prompt.rate, prompt.rate === null ? "–" : `${Math.round(100 * prompt.rate)}%`);
    const click = () => {
      markCurrent(list.querySelectorAll("button"), (node) => node === button);
      open(prompt);
    };
    const button = make("button", { click }, rate, make("span", { class: "clip" }, summary(prompt)));
    if (prompt === current) button.setAttribute("aria-current", "true");
    return make("li", {}, button);
  }));
}

// Imported prompts begin with the same chat template, which would hide what tells them apart.
const sharedStart = prompts.length < 2 ? 0 : prompts.reduce((length, prompt) => {
  let same = 0;
  while (same < length && prompt.text[same] === prompts[0].text[same]) same++;
  return same;
}, prompts[0].text.length);
const summary = (prompt) => prompt.text.substr(sharedStart > 20 ? sharedStart : 0, 200);

const ORDERS = {
  uncertain: (prompt) => Math.abs((prompt.rate ?? 9) - 0.5),
  measured: (prompt) => -prompt.responses.filter(isMeasured).length,
  high: (prompt) => -(prompt.rate ?? -1),
  low: (prompt) => prompt.rate ?? 2,
};
let openPrompt = null;

function listPrompts() {
  const wanted = $("search").value.toLowerCase();
  const key = ORDERS[$("order").value];
  const shown = prompts.filter((prompt) => prompt.text.toLowerCase().includes(wanted));
  fillList($("prompts"), shown.sort((a, b) => key(a) - key(b)), showTrajectories, openPrompt);
}

function showTrajectories(prompt, chosen = prompt.responses.find(isMeasured) ?? prompt.responses[0]) {
  openPrompt = prompt;
  $("prompt-text").textContent = prompt.text;
  const tabs = prompt.responses.map((response) => make(
    "button",
    { style: shade(response.grade), title: gradeOf(response), click: () => showTrajectories(prompt, response) },
    String(response.response),
  ));
  markCurrent(tabs, (_, place) => prompt.responses[place] === chosen);
  $("tabs").replaceChildren("Response", ...tabs, `${gradeOf(chosen)} · ${chosen.split} split`);
  $("reading").textContent = "";
  drawChart(prompt.responses, chosen);
  $("sentences").replaceChildren(...[opening, ...chosen.sentences].flatMap((text, step) => {
    const style = shade(chosen.measured[step] ?? chosen.predicted[step]);
    const span = make("span", { class: "sentence", "data-step": step, style, pointerenter: () => point(chosen, step) }, text.trim());
    const [before, after] = [text.match(/^\s*/)[0], text.trimStart().slice(text.trim().length)];
    const closes = endsReasoning(chosen, step);
    return [endsReasoning(chosen, step - 1) ? "" : before, span, closes ? divider() : after];
  }));
}

function point(response, step) {
  for (const node of document.querySelectorAll("#trajectories [data-step]")) {
    node.classList.toggle("active", Number(node.dataset.step) === step);
  }
  const [low, high] = [response.low[step], response.high[step]];
  const bounds = low === high ? "" : ` (${fixed(low)} to ${fixed(high)})`;
  $("reading").textContent = `${step ? `Sentence ${step}` : "Bare prompt"}: measured `
    + `${fixed(response.measured[step])}${bounds}, predicted ${fixed(response.predicted[step])}`;
}

function drawChart(responses, chosen) {
  const steps = Math.max(1, chosen.sentences.length);
  const x = (step) => PLOT.left + (PLOT.right - PLOT.left) * step / steps;
  const y = (p) => PLOT.bottom - (PLOT.bottom - PLOT.top) * p;
  // Other responses are stretched to the chosen one's width.
  const points = (values) => values.flatMap((p, step) => p === null ? [] : [`${x(step * steps / Math.max(1, values.length - 1))},${y(p)}`]);
  const line = (list, kind, end = "") => list.length > 1 ? [make("path", { class: kind, d: `M${list.join("L")}${end}` })] : [];
  const lines = (response, kind) => [
    ...(isMeasured(response) ? line(points(response.measured), `measured ${kind}`) : []),
    ...line(points(response.predicted), `predicted ${kind}`),
  ];
  const box = (from, to, attributes) => make("rect", { x: x(from), width: x(to) - x(from), y: PLOT.top, height: PLOT.bottom - PLOT.top, ...attributes });
  const label = (left, top, anchor, text) => make("text", { x: left, y: top, "text-anchor": anchor }, text);
  const nodes = [];
  if (endsReasoning(chosen, chosen.reasoning_sentences)) {
    nodes.push(box(chosen.reasoning_sentences, chosen.sentences.length, { class: "answer" }));
    nodes.push(label(x(chosen.sentences.length), PLOT.top - 5, "end", "answer"));
  }
  for (const p of [0, 0.5, 1]) {
    nodes.push(make("path", { class: "grid", d: `M${PLOT.left},${y(p)}H${PLOT.right}` }), label(PLOT.left - 8, y(p) + 4, "end", String(p)));
  }
  for (let step = 0; step <= steps; step += Math.ceil(steps / 12)) {
    nodes.push(label(x(step), PLOT.bottom + 16, "middle", step ? String(step) : "prompt"));
  }
  if (isMeasured(chosen)) nodes.push(...line([...points(chosen.low), ...points(chosen.high).reverse()], "band", "Z"));
  nodes.push(...responses.filter((other) => other !== chosen).flatMap((other) => lines(other, "other")), ...lines(chosen, "chosen"));
  nodes.push(...chosen.jumps.map((step) => make("circle", { class: "jump", cx: x(step), cy: y(chosen.measured[step]), r: 5 })));
  nodes.push(...chosen.measured.map((_, step) => make("path", { class: "cursor", "data-step": step, d: `M${x(step)},${PLOT.top}V${PLOT.bottom}` })));
  chosen.measured.forEach((_, step) => nodes.push(box(Math.max(0, step - 0.5), Math.min(steps, step + 0.5), {
    class: "step",
    "data-step": step,
    pointerenter: () => point(chosen, step),
    click: () => document.querySelector(".sentence.active")?.scrollIntoView({ block: "nearest" }),
  })));
  $("chart").replaceChildren(...nodes);
}

function showSide(side, title, response) {
  if (!response) return side.replaceChildren();
  const odds = response.odds === null ? "" : ` at odds ${fixed(response.odds)}`;
  const row = (text, p) => make("div", { class: "line" }, p === null ? make("span") : chip(p), text.trim());
  side.replaceChildren(
    make("h3", {}, title, make("span", { class: "faint" }, ` · ${gradeOf(response)}${odds}`)),
    ...(opening ? [row(opening, null)] : []),
    ...response.sentences.flatMap((text, place) => {
      const rejected = [...response.rejected?.[place] ?? []].sort((a, b) => b[1] - a[1]);
      const others = make("details", { class: "rejected" }, make("summary", {}, `${rejected.length} rejected`), ...rejected.map((pair) => row(...pair)));
      return [row(text, response.predicted[place + 1]), ...(rejected.length ? [others] : []), ...(endsReasoning(response, place + 1) ? [divider()] : [])];
    }),
  );
}

function setUpSteered() {
  const steered = prompts.filter((prompt) => Object.keys(prompt.steered).length);
  let current = steered[0];
  const show = (prompt) => {
    current = prompt;
    $("steered-text").textContent = prompt.text;
    showSide($("plain-side"), "Unsteered", prompt.responses[0]);
    showSide($("steered-side"), "Steered", prompt.steered[$("arm").value]);
  };
  $("arm").append(...arms.map(({ arm, method, direction, setting }) => make("option", { value: arm }, [method, direction, setting].filter(Boolean).join(" · "))));
  $("arm").addEventListener("change", () => show(current));
  fillList($("steered-prompts"), steered, show, current);
  if (current) show(current);
}

function showView(name) {
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== name;
  markCurrent(document.querySelectorAll("nav button"), (button) => button.dataset.view === name);
}

for (const button of document.querySelectorAll("nav button")) button.addEventListener("click", () => showView(button.dataset.view));
for (const control of ["search", "order"]) $(control).addEventListener("input", listPrompts);
if (first) {
  const prompt = prompts.find(({ id }) => id === first.prompt);
  showTrajectories(prompt, prompt.responses.find(({ response }) => response === first.response));
}
listPrompts();
setUpSteered();
showView("overview");
