// The prompt and the response as text: a row for each sentence, with its chances beside it.

const seriesTitle = (name) => (name === "forced" ? "forced answer" : name);

/** One row for each step, the first being the prompt's, and a line where the answer begins. */
function transcriptRows(prompt, response, pattern) {
  const { sentences, deciding, branches = [], reasoning_sentences: reasoning } = response;
  const row = (step, ...text) => {
    const decides = deciding && deciding.first <= step && step <= deciding.step;
    return make("div", { class: `row${decides ? " deciding" : ""}`, "data-step": step },
      make("span", { class: "number" }, step > 0 && String(step)),
      seriesOf(response).map((name) => chip(response[name][step])),
      make("div", { class: "words" }, text, branches.filter((one) => one.step === step).map(branchList)));
  };
  const sentenceRow = (text, place) => [
    place === reasoning && place > 0 && make("div", { class: "divider" }, "Answer"),
    row(place + 1,
      make("span", { class: "sentence", dir: "auto" }, marked(text.trim(), pattern)),
      moveTag(response, place + 1),
      response.closed_at === place + 1 && make("small", { class: "closed" }, run.closed_by_budget),
      rejectedList(response.rejected?.[place])),
  ];
  return [
    row(0, prompt.messages.map((message) => messageBlock(message, pattern)), run.opening),
    sentences.map(sentenceRow),
    response.has_rejected && !response.rejected && make("p", { class: "note" },
      "To keep this file small, only each arm's first responses hold their rejected candidates. ",
      "`forelens show` prints the rest."),
  ];
}

function messageBlock({ role, content }, pattern) {
  const text = make("p", { dir: "auto" }, marked(content.trim(), pattern));
  const folded = { system: "System prompt", tools: "Tools offered" }[role];
  return folded
    ? make("details", { class: "message", open: pattern?.test(content) }, make("summary", {}, folded), text)
    : make("div", { class: `message ${role === "user" ? "asked" : ""}` }, make("small", {}, role), text);
}

function moveTag({ levels, deciding }, step) {
  const tag = (name, before, after) => make("span", { class: "tag" }, `${name} ${fixed(before)} → ${fixed(after)}`);
  if (deciding?.step === step) return tag(`◆ ${VERBS[deciding.by]}`, deciding.before, deciding.after);
  const jump = levels.find((one) => one.step === step);
  return jump && tag("jump in the mean level", jump.before, jump.after);
}

function branchList({ change, effect, rate, rollouts }) {
  const lines = () => rollouts.map(([grade, text]) => make("li", {},
    make("small", {}, dot(grade), grade === null ? "no grade" : `graded ${grade}`),
    make("span", { class: "sentence", dir: "auto" }, marked(text.trim()))));
  return make("details", { class: "branch", toggle: ({ target }) => fill(target.lastChild, lines()) },
    make("summary", {}, chip(rate), " Branch, ", make("bdi", {}, change), make("small", {}, effect)), make("ul"));
}

function rejectedList(candidates) {
  if (!candidates?.length) return null;
  const lines = () => [...candidates]
    .sort((a, b) => b[1] - a[1])
    .map(([text, reading]) => make("li", {}, chip(reading), make("span", { dir: "auto" }, text.trim())));
  return make("details", { class: "rejected", toggle: ({ target }) => fill(target.lastChild, lines()) },
    make("summary", {}, `${candidates.length} rejected`), make("ul"));
}
