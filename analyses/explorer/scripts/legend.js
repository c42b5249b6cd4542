// The chart's key. Each sample is drawn with the chart's own classes, so the two cannot differ.

const HINTS = {
  measured: "The share of rollouts from here that are graded 1",
  forced: "The odds of grade 1 if the model is made to answer here. More reasoning may change them",
};
const SAMPLE = { width: 20, height: 12 };

const sampleLine = (kind, inner) => make("g", { class: kind }, make("path", { class: inner, d: "M0,6H20" }));
const sampleUpright = (kind) => make("path", { class: kind, d: "M10,0V12" });
const sampleArea = (kind) => make("rect", { class: kind, x: 3, y: 1, width: 14, height: 10 });

/** An entry for every mark in the drawing. One that has a `toggle` hides that series when clicked. */
function legendEntries(drawing, prompt, response, others) {
  const has = (selector) => drawing.querySelector(selector) !== null;
  const predicted = run.imported_predictions && !response.arm ? "The imported file's prediction"
    : `The probe's reading${prompt.split === "train" ? ", from a fit that left this prompt out" : ""}`;
  const shared = sharedSeries(response, others);
  const otherGrades = shared ? [...new Set(others.filter((one) => hasCurve(one, shared)).map(({ grade }) => grade))] : [];
  return [
    ...seriesOf(response).map((name) =>
      ({ sample: sampleLine(`series ${name}`), text: seriesTitle(name), toggle: name, hint: HINTS[name] ?? predicted })),
    has(".band") && { sample: sampleArea("band"), text: "95% interval" },
    has(".whisker") && { sample: sampleUpright("whisker"), text: "95% interval" },
    has(".across") && { sample: sampleLine("series measured", "across"), text: "no value between" },
    has(".ring") && { sample: make("circle", { class: "ring", cx: 10, cy: 6, r: 4 }), text: "jump in level" },
    has(".deciding") && { sample: sampleArea("deciding"), text: "moved for good" },
    has(".answer-part") && { sample: sampleUpright("answer-part"), text: "end of the reasoning" },
    has(".branch") && { sample: make("g", { class: "branch" }, make("rect", { x: 6, y: 2, width: 8, height: 8 })), text: "branch" },
    ...otherGrades.sort().map((grade) => ({
      sample: sampleLine(`other ${gradeClass(grade)}`), toggle: "others", hint: "Each is named where it ends",
      text: `others ${grade === null ? "with no grade" : `graded ${grade}`}, ${shared}`,
    })),
  ].filter(Boolean);
}

const sampleOf = ({ sample }) => make("svg", { ...SAMPLE, class: "drawing", "aria-hidden": "true" }, sample.cloneNode(true));

/** What the colour behind a number means. */
const chipScale = () => make("span", { class: "scale", title: "The chance of grade 1" }, [0, 0.5, 1].map(chip));
