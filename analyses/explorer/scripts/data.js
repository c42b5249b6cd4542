// The run's data. Only the index is unpacked at the start; blocks.py says what each block holds.

const SERIES = ["measured", "forced", "predicted"];
const unpacked = new Map();
let run = null;

function unpack(name) {
  const read = async () => {
    const binary = atob($(`block-${name}`).textContent);
    const bytes = new Uint8Array(binary.length);
    for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
    return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
  };
  if (!unpacked.has(name)) unpacked.set(name, read());
  return unpacked.get(name);
}

async function loadIndex() {
  run = await unpack("index");
  run.byId = new Map(run.prompts.map((prompt) => [prompt.id, prompt]));
  run.arms = [...new Set(run.prompts.flatMap((prompt) => prompt.responses.map(({ arm }) => arm)))];
  const questions = run.prompts.map(({ messages }) =>
    (messages.findLast(({ role }) => role === "user")?.content ?? "").replace(/\s+/g, " ").trim());
  const skipped = sharedOpening(questions);
  run.prompts.forEach((prompt, place) => {
    prompt.place = place;
    prompt.title = (skipped ? "…" : "") + questions[place].slice(skipped, skipped + 300) + (questions[place].length > skipped + 300 ? "…" : "");
  });
}

/** The length of a long start that all the texts share, which would hide what tells them apart. */
function sharedOpening(texts) {
  let length = Math.min(...texts.map((text) => text.length));
  for (const text of texts) while (!text.startsWith(texts[0].slice(0, length))) length--;
  return new Set(texts).size > 1 && length > 40 ? texts[0].lastIndexOf(" ", length - 1) + 1 : 0;
}

/** Gives each of the prompt's responses its sentences and series. */
async function loadResponses(prompt) {
  const details = await unpack(`responses-${prompt.place}`);
  prompt.responses.forEach((response, place) => Object.assign(response, details[place]));
}

async function loadRejected(prompt) {
  if (!$(`block-rejected-${prompt.place}`)) return;
  const rejected = await unpack(`rejected-${prompt.place}`);
  prompt.responses.forEach((response, place) => (response.rejected = rejected[place]));
}

const inArm = (prompt, arm) => prompt.responses.filter((response) => response.arm === arm);
const seriesOf = (response) => SERIES.filter((name) => response[name]);
const knownPoints = (values = []) => values.flatMap((p, step) => (p == null ? [] : [[step, p]]));

const hasCurve = (response, name) => (name === "measured" ? response.resampled : Boolean(response[name]));

/** The first of the series that this response and some of the others both have. */
const sharedSeries = (response, others) =>
  SERIES.find((name) => hasCurve(response, name) && others.some((other) => hasCurve(other, name)));

/** The series for a response's thumbnail: the most trustworthy that it has. */
const mainSeries = (response) => SERIES.find((name) => hasCurve(response, name)) ?? seriesOf(response)[0];
