// Which responses pass the search and the filters, and in what order.

const FILTERS = ["q", "grade", "split", "has", "order", "arm", "in"];
const MARKERS = /(<\/?think>|\[\/?THINK\]|<\|channel\|>\w+<\|message\|>|<\|start\|>\w+|<\|\w+\|>)/;

const HAS = new Map([
  ["jump", ({ jump }) => jump !== null],
  ["turn", ({ turn }) => turn !== null],
  ["rollouts", ({ resampled }) => resampled],
  ["branch", ({ branched }) => branched],
]);

/** How much there is to see in a response. Any jump counts for more than a lesser change of mind. */
const interest = ({ jump, turn }) => (jump === null ? turn ?? 0 : 1 + jump);

function shareOfOnes(responses) {
  const graded = responses.filter(({ grade }) => grade !== null);
  return graded.length ? graded.filter(({ grade }) => grade).length / graded.length : null;
}

const doubt = (responses) => Math.abs((shareOfOnes(responses) ?? 9) - 0.5);
const ORDERS = new Map([
  ["uncertain", doubt],
  ["high", (responses) => -(shareOfOnes(responses) ?? -1)],
  ["low", (responses) => shareOfOnes(responses) ?? 2],
]);
const byChange = (responses) => -Math.max(...responses.map(interest)) + doubt(responses) / 1e4;

/** The search's words as they stand, in any case and with any spacing; null without a search. */
function searchPattern(query = "") {
  const words = query.split(/\s+/).filter(Boolean);
  const literal = words.map((word) => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  return words.length ? new RegExp(`(${literal.join("\\s+")})`, "i") : null;
}

/** The step whose sentence holds the start of the first hit, or null. */
function firstHit({ sentences }, pattern) {
  let offset = sentences.join("").search(pattern);
  return offset < 0 ? null : sentences.findIndex(({ length }) => (offset -= length) < 0) + 1;
}

function passes(response, { grade, has }) {
  return (!grade || String(response.grade ?? "none") === grade) && (HAS.get(has)?.(response) ?? true);
}

/** Each prompt with its responses that pass the filters. `stepOf` gives a match's step, or null for none. */
function entriesOf(filters, stepOf) {
  const rank = ORDERS.get(filters.order) ?? byChange;
  return run.prompts
    .filter(({ split }) => !filters.split || split === filters.split)
    .map((prompt) => {
      const responses = inArm(prompt, filters.arm ?? "");
      const matches = responses
        .filter((response) => passes(response, filters))
        .map((response) => ({ prompt, response, step: stepOf(prompt, response) }))
        .filter(({ step }) => step !== null);
      return { prompt, responses, matches, rank: rank(responses) };
    })
    .filter(({ matches }) => matches.length)
    .sort((a, b) => a.rank - b.rank);
}

/** Hits in responses and hits in prompts are never added up. The list shows one kind, its `scope`. */
async function findMatches(filters) {
  const pattern = searchPattern(filters.q);
  if (!pattern) return { entries: entriesOf(filters, () => undefined), others: [] };
  await Promise.all(run.prompts.map(loadResponses));
  const inResponses = entriesOf(filters, (_, response) => firstHit(response, pattern));
  const inPrompts = entriesOf(filters, ({ messages }) => (messages.some(({ content }) => pattern.test(content)) ? 0 : null));
  return inPrompts.length && (filters.in === "prompts" || !inResponses.length)
    ? { scope: "prompts", entries: inPrompts, others: inResponses }
    : { scope: "responses", entries: inResponses, others: inPrompts };
}

/** The text as nodes, with hits marked and the markers of the reasoning faint. */
function marked(text, pattern) {
  const wrapOdd = (pieces, wrap, rest) => pieces.map((piece, place) => (place % 2 ? wrap : rest)(piece));
  const markers = (piece) => wrapOdd(piece.split(MARKERS), (own) => make("span", { class: "marker" }, own), String);
  return pattern ? wrapOdd(text.split(pattern), (hit) => make("mark", {}, hit), markers) : markers(text);
}
