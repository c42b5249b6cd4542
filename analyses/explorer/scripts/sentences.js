// The run's most important sentences, each a link to its place in a response.

const SHOWN_ON_OVERVIEW = 3;
const EVIDENCE = {
  rollouts: ["By rollouts", "The chance measured by rollouts just before and just after the sentence. The surest changes come first. The largest of many changes is overstated, so trust those marked as a jump."],
  forced: ["By forced answers", "Each response's largest change in the answer that the model gives if its reasoning is closed there. It shows a leaning, which rollouts may not bear out."],
  probe: ["By predictions", "Each response's largest change in the prediction, outside the training prompts. It is only as good as the probe that made it."],
};
const NO_EVIDENCE = "No sentence stands out yet. That takes rollouts at every sentence, forced answers or a probe.";

const signed = (change) => `${change < 0 ? "−" : "+"}${fixed(Math.abs(change))}`;
const sentencesBy = (by) => run.sentences.filter((one) => one.by === by);
const kindsOfEvidence = () => Object.keys(EVIDENCE).filter((by) => sentencesBy(by).length);

function sentenceItem({ prompt, response, step, before, after, change, change_low: low, change_high: high, jump, text }) {
  const bounds = low === null ? "" : ` (95% interval ${signed(low)} to ${signed(high)})`;
  return make("li", {}, make("a", { href: linkToResponse(prompt, response, step) },
    make("span", { class: "change" }, chip(clamp(before, 0, 1)), "→", chip(after)),
    make("span", { class: "words" },
      make("span", { class: "sentence", dir: "auto" }, marked(text.trim())),
      jump && make("span", { class: "tag" }, "jump"),
      make("small", { class: "clip" }, `${signed(change)}${bounds} at sentence ${step} of response #${response} to: ${run.byId.get(prompt).title}`))));
}

function sentenceList(by, count) {
  return [
    make("p", { class: "faint" }, by ? EVIDENCE[by][1] : NO_EVIDENCE),
    by && make("p", { class: "key" }, "The chance of grade 1, before → after:", chipScale()),
    by && make("ol", { class: "moves" }, sentencesBy(by).slice(0, count).map(sentenceItem)),
  ];
}

const showTopSentences = () => fill($("top-sentences"), sentenceList(kindsOfEvidence()[0], SHOWN_ON_OVERVIEW));

function showAllSentences() {
  const kinds = kindsOfEvidence();
  const by = kinds.includes(address.by) ? address.by : kinds[0];
  const choice = (kind) =>
    make("a", { class: "button", href: linkTo({ by: kind }), "aria-current": kind === by && "true" }, EVIDENCE[kind][0]);
  keepingFocus($("all-sentences"), () =>
    fill($("all-sentences"), kinds.length > 1 && make("p", { class: "choices" }, kinds.map(choice)), sentenceList(by)));
}
