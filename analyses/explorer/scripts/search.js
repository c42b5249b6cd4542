// Which responses pass the search and the filters, and in what order.

const FILTERS = ["q", "grade", "split", "has", "order", "among"];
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

/** The step whose sentence holds the start of the first hit. Step 0 is the prompt. */
function firstHit(prompt, response, pattern) {
  let offset = response.sentences.join("").search(pattern);
  if (offset >= 0) return response.sentences.findIndex(({ length }) => (offset -= length) < 0) + 1;
  return prompt.messages.some(({ content }) => pattern.test(content)) ? 0 : null;
}

function passes(response, { grade, has }) {
  return (!grade || String(response.grade ?? "none") === grade) && (HAS.get(has)?.(response) ?? true);
}

/** Each prompt that has a match, with its matches: a response and the step of its first hit. */
async function findMatches(filters) {
  const pattern = searchPattern(filters.q);
  const prompts = run.prompts.filter(({ split }) => !filters.split || split === filters.split);
  if (pattern) await Promise.all(prompts.map(loadResponses));
  const rank = ORDERS.get(filters.order) ?? byChange;
  return prompts
    .map((prompt) => {
      const responses = inArm(prompt, filters.among ?? "");
      const matches = responses
        .filter((response) => passes(response, filters))
        .map((response) => ({ prompt, response, step: pattern ? firstHit(prompt, response, pattern) : undefined }))
        .filter(({ step }) => step !== null);
      return { prompt, responses, matches, rank: rank(responses) };
    })
    .filter(({ matches }) => matches.length)
    .sort((a, b) => a.rank - b.rank);
}

/** The text as nodes, with hits marked and the markers of the reasoning faint. */
function marked(text, pattern) {
  const wrapOdd = (pieces, wrap, rest) => pieces.map((piece, place) => (place % 2 ? wrap : rest)(piece));
  const markers = (piece) => wrapOdd(piece.split(MARKERS), (own) => make("span", { class: "marker" }, own), String);
  return pattern ? wrapOdd(text.split(pattern), (hit) => make("mark", {}, hit), markers) : markers(text);
}
