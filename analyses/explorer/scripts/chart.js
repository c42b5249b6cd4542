// A response's chances, sentence by sentence. All responses share one axis of sentence numbers.

const MARGIN = { left: 42, right: 30, top: 32, bottom: 34 };
const ANSWERS_HEIGHT = 44;
const VERBS = { jump: "decides", cuts: "decides", noise: "seems to decide", forced: "turns" };

const path = (points) => `M${points.map((point) => point.map((value) => value.toFixed(1))).join("L")}`;
const label = (x, y, anchor, text, kind = "") => make("text", { x, y, "text-anchor": anchor, class: kind }, text);

/** Returns the drawing, with the scale `x` and its inverse `stepAt`. */
function drawChart({ response, others, steps, hidden, width, height }) {
  const hasAnswers = response.answers?.length > 0;
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const plot = {
    steps, right, bottom,
    x: (step) => MARGIN.left + ((right - MARGIN.left) * step) / steps,
    y: (p) => bottom - (bottom - MARGIN.top) * p,
    at: ([step, p]) => [plot.x(step), plot.y(p)],
  };
  const whole = height + hasAnswers * ANSWERS_HEIGHT;
  const shown = seriesOf(response).filter((name) => !hidden.has(name));
  const svg = make("svg", { class: "drawing", width, height: whole, viewBox: `0 0 ${width} ${whole}`, "aria-hidden": "true" },
    drawAxes(plot, response),
    drawDeciding(plot, response.deciding),
    !hidden.has("others") && drawOthers(plot, others, sharedSeries(response, others)),
    shown.includes("measured") && drawIntervals(plot, response),
    shown.reverse().map((name) => drawSeries(plot, knownPoints(response[name]), `series ${name}`)),
    shown.includes("measured") && response.jumps.map((step) =>
      make("circle", { class: "ring", "data-step": step, cx: plot.x(step), cy: plot.y(response.measured[step]), r: 5 })),
    response.branches?.map((branch) => drawBranch(plot, branch)),
    hasAnswers && drawAnswers(plot, response.answers, height));
  const stepAt = (x) => clamp(Math.round(((x - MARGIN.left) * steps) / (right - MARGIN.left)), 0, response.sentences.length);
  return { svg, x: plot.x, stepAt };
}

const column = ({ x, bottom }, from, to, kind) =>
  make("rect", { class: kind, x: x(from), width: x(to) - x(from), y: MARGIN.top, height: bottom - MARGIN.top });

function drawAxes(plot, { sentences, reasoning_sentences: reasoning }) {
  const { x, y, steps, right, bottom } = plot;
  const fits = (gap) => x(gap) - x(0) > 64;
  const gap = [1, 2, 5, 10, 20, 50, 100, 200, 500].find(fits) ?? steps;
  const ticks = Array.from({ length: Math.floor(steps / gap) + 1 }, (_, place) => place * gap);
  const tickName = (step) => (step ? `${step === gap ? "sentence " : ""}${step}` : "prompt");
  return [
    reasoning > 0 && reasoning < sentences.length
      && make("path", { class: "answer-part", d: path([[x(reasoning), MARGIN.top], [x(reasoning), bottom]]) }),
    [0, 0.5, 1].map((p) => [
      make("path", { class: "grid", d: path([[MARGIN.left, y(p)], [right, y(p)]]) }),
      label(MARGIN.left - 8, y(p) + 4, "end", String(p)),
    ]),
    ticks.map((step) => label(x(step), bottom + 29, "middle", tickName(step), "tick")),
    make("text", { transform: `translate(11 ${y(0.5)}) rotate(-90)`, "text-anchor": "middle" }, "chance of 1"),
  ];
}

function drawDeciding(plot, move) {
  if (!move) return null;
  const text = `◆ ${VERBS[move.by]} ${move.first === move.step ? "at" : `in ${move.first} to`} ${move.step}`;
  const middle = clamp(plot.x((move.first - 1 + move.step) / 2), MARGIN.left + 50, plot.right - 60);
  return [column(plot, move.first - 1, move.step, "deciding"), label(middle, 11, "middle", text, "deciding-label")];
}

/** Neighbouring sentences are joined by a full line; a dotted one crosses those not measured. */
function drawSeries(plot, points, kind) {
  const runs = unbrokenRuns(points);
  return make("g", { class: kind },
    runs.length > 1 && make("path", { class: "across", d: path(points.map(plot.at)) }),
    runs.map((own) => (own.length > 1
      ? make("path", { d: path(own.map(plot.at)) })
      : make("circle", { cx: plot.x(own[0][0]), cy: plot.y(own[0][1]), r: 3 }))));
}

function unbrokenRuns(points) {
  const runs = [];
  for (const point of points) {
    if (runs.at(-1)?.at(-1)[0] === point[0] - 1) runs.at(-1).push(point);
    else runs.push([point]);
  }
  return runs;
}

function drawIntervals(plot, { low, high }) {
  return unbrokenRuns(knownPoints(low)).map((own) => make("path", {
    class: own.length > 1 ? "band" : "whisker",
    d: `${path([...own, ...own.map(([step]) => [step, high[step]]).reverse()].map(plot.at))}Z`,
  }));
}

function drawBranch({ x, y }, { step, rate, low, high }) {
  return rate !== null && make("g", { class: "branch" },
    low !== null && make("path", { d: path([[x(step), y(low)], [x(step), y(high)]]) }),
    make("rect", { x: x(step) - 4, y: y(rate) - 4, width: 8, height: 8 }));
}

/** The prompt's other responses. Each is named where it ends, or where it runs off the chart. */
function drawOthers(plot, others, series) {
  const taken = [];
  return others.map((other) => {
    const every = knownPoints(other[series]);
    const points = every.filter(([step]) => step <= plot.steps);
    if (points.length < 2 || !hasCurve(other, series)) return null;
    const [x, y] = plot.at(points.at(-1));
    const isLow = points.at(-1)[1] < 0.5;
    const spots = Array.from({ length: 14 }, (_, turn) => (x >= plot.right - 1
      ? [x + 16, y + 4 + turn * (isLow ? -11 : 11)]
      : [x + Math.ceil(turn / 2) * (turn % 2 ? -19 : 19), y + (isLow ? 13 : -5)]));
    const spot = spots.find(([a, b]) => taken.every(([c, d]) => Math.abs(a - c) >= 19 || Math.abs(b - d) >= 11));
    if (spot) taken.push(spot);
    return make("g", { class: `other ${gradeClass(other.grade)}`, "data-response": other.number },
      make("path", { d: path(points.map(plot.at)) }),
      points.length === every.length && make("circle", { cx: x, cy: y, r: 2 }),
      spot && label(...spot, "middle", `#${other.number}`));
  });
}

/** Answers keep their grade's colour, and those of one grade differ in strength. */
function answerColour(answers, place) {
  const { grade } = answers[place];
  const rank = answers.slice(0, place).filter((other) => other.grade === grade).length;
  return `color-mix(in srgb, var(--${gradeClass(grade)}) ${[100, 62, 38, 22, 12][rank]}%, var(--paper))`;
}

function drawAnswers({ x, steps }, answers, top) {
  const [height, half] = [ANSWERS_HEIGHT - 4, clamp((x(1) - x(0)) / 2, 1, 14)];
  const filled = new Array(steps + 1).fill(0);
  return make("g", { class: "answers" }, answers.map(({ shares }, place) => {
    const bars = knownPoints(shares).map(([step, share]) => {
      filled[step] += share;
      return `M${x(step) - half},${top + height * (1 - filled[step])}h${2 * half}v${height * share}h${-2 * half}Z`;
    });
    return make("path", { d: bars.join(""), style: `fill:${answerColour(answers, place)}` });
  }));
}

function thumbnail(response) {
  const steps = Math.max(1, response.sentences.length);
  const points = knownPoints(response[mainSeries(response)]).map(([step, p]) => [1 + (30 * step) / steps, 15 - 14 * p]);
  return points.length > 1 && make("svg", { width: 32, height: 16, class: mainSeries(response), "aria-hidden": "true" },
    make("path", { d: path(points) }));
}
