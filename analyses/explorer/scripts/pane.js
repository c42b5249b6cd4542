// One response: its picker, chart and text. The text scrolls by itself, so the chart never moves.

const HINTS = {
  measured: "The share of rollouts from here that are graded 1",
  forced: "The odds of grade 1 if the model is made to answer here. More reasoning may change them",
};
const SHORT_NAMES = { measured: "meas.", predicted: "pred.", forced: "forced" };

class Pane {
  /** `suffix` ends the names of its values in the address: `step` for one pane, `step2` for the other. */
  constructor(suffix) {
    this.suffix = suffix;
    this.picker = make("div", { class: "picker" });
    this.verdict = make("div", { class: "verdict" });
    this.cursor = make("div", { class: "cursor" });
    this.ghost = make("div", { class: "cursor ghost", hidden: true });
    this.tip = make("div", { class: "tip", hidden: true });
    this.canvas = make("div");
    this.frame = make("div", {
      class: "chart", role: "slider", tabindex: 0, "aria-label": "Sentence", "aria-valuemin": 0,
      click: (event) => this.select(this.stepUnder(event)),
      pointermove: (event) => event.pointerType === "mouse" && this.preview(this.stepUnder(event), true),
      pointerleave: () => this.preview(null),
    }, this.canvas, this.cursor, this.ghost, this.tip);
    this.key = make("div", { class: "key" });
    this.reading = make("div", { class: "reading" });
    this.columns = make("div", { class: "columns" });
    this.text = make("div", {
      class: "transcript", tabindex: 0, role: "region", "aria-label": "The prompt and the response",
      click: (event) => this.clickText(event),
      pointermove: ({ target }) => this.preview(target.closest(".row")?.dataset.step ?? null),
      pointerleave: () => this.preview(null),
    });
    this.node = make("section", { class: "pane" },
      this.picker, this.verdict, this.frame, this.key, this.reading, this.columns, this.text);
    new ResizeObserver(() => this.frame.clientWidth !== this.width && this.drawChart()).observe(this.frame);
  }

  value(name) {
    return address[name + this.suffix];
  }

  link(changes) {
    return linkTo(Object.fromEntries(Object.entries(changes).map(([name, value]) => [name + this.suffix, value])));
  }

  select(step) {
    go(this.link({ step: clamp(step, 0, this.response.sentences.length) }), { replace: true });
  }

  /** `steps` is the length of the chart's axis. */
  show(prompt, response, steps) {
    this.node.classList.toggle("text-only", this.hiddenSeries.has("chart") || !mainSeries(response));
    const isNew = response !== this.response;
    const textIsStale = isNew || address.q !== this.query;
    const chartIsStale = isNew || steps !== this.steps || address.hide !== this.hidden;
    Object.assign(this, { prompt, response, steps, query: address.q, hidden: address.hide });
    keepingFocus(this.node, () => {
      this.drawPicker();
      this.drawVerdict();
      this.drawKey();
      this.drawColumns();
    });
    if (textIsStale) this.drawText();
    if (isNew) this.text.scrollTop = 0;
    if (chartIsStale) this.drawChart();
    const step = clamp(Math.trunc(this.value("step")) || 0, 0, response.sentences.length);
    const moved = isNew || step !== this.step;
    this.step = step;
    this.drawSelection();
    if (moved) this.scrollToSelection();
  }

  drawPicker() {
    const { prompt, response } = this;
    const arms = [...new Set(prompt.responses.map(({ arm }) => arm))];
    const change = ({ target }) => go(this.link({ arm: target.value, response: response.number, step: null }));
    const light = (other, lit) => () =>
      this.canvas.querySelector(`[data-response="${other.number}"]`)?.classList.toggle("lit", lit);
    const choice = (other) => make("a", {
      href: this.link({ response: other.number, step: null }),
      class: gradeClass(other.grade), title: `Response #${other.number}, ${other.status}`,
      "aria-label": `Response #${other.number}, ${other.status}`, "aria-current": other === response && "true",
      pointerenter: light(other, true), pointerleave: light(other, false),
    }, `#${other.number}`, thumbnail(other));
    fill(this.picker,
      arms.length > 1 && make("select", { "aria-label": "Steering arm", change },
        arms.map((arm) => make("option", { value: arm, selected: arm === response.arm }, arm || "Unsteered"))),
      inArm(prompt, response.arm).map(choice));
  }

  drawVerdict() {
    const { number, grade, status, stated, odds, decision, deciding, sentences } = this.response;
    const facts = [
      stated && `It answers ${stated}.`,
      odds !== null && `Its answer was drawn with a ${fixed(odds)} chance of grade 1.`,
    ];
    const href = deciding && this.link({ step: deciding.step });
    const isQuoted = deciding && deciding.first === deciding.step;
    fill(this.verdict,
      make("p", {}, dot(grade), make("b", {}, `Response #${number} is ${status}.`), ` ${facts.filter(Boolean).join(" ")} `,
        deciding && !isQuoted ? make("a", { href }, decision) : decision),
      isQuoted && make("a", { class: "quote", href, title: "Go to the deciding sentence (d)" },
        make("span", { class: "clip", dir: "auto" }, "◆ ", marked(sentences[deciding.step - 1].trim()))));
  }

  get others() {
    return inArm(this.prompt, this.response.arm).filter((other) => other !== this.response);
  }

  get hiddenSeries() {
    return new Set(address.hide?.split(" "));
  }

  toggle(name) {
    const hidden = this.hiddenSeries;
    if (!hidden.delete(name)) hidden.add(name);
    go(linkTo({ hide: [...hidden].join(" ") }), { replace: true });
  }

  drawKey() {
    const { response } = this;
    const toggle = (name, text, hint) => make("button",
      { "aria-pressed": String(!this.hiddenSeries.has(name)), title: hint, click: () => this.toggle(name) },
      make("i", { class: `line ${name}` }), text);
    const predicted = run.imported_predictions && !response.arm ? "The imported file's prediction"
      : `The probe's reading${this.prompt.split === "train" ? ", from a fit that left this prompt out" : ""}`;
    const shared = sharedSeries(response, this.others);
    const titles = { measured: "measured, with 95% interval" };
    const mark = (kind, text) => make("span", {}, make("i", { class: kind }), text);
    fill(this.key,
      seriesOf(response).map((name) => toggle(name, titles[name] ?? seriesTitle(name), HINTS[name] ?? predicted)),
      shared && toggle("others", `other responses, ${shared}`, "Each is named, and has the colour of its grade"),
      response.jumps.length > 0 && mark("ring", "jump"),
      response.branches && mark("dot branch", "branch"),
      response.reasoning_sentences > 0 && response.reasoning_sentences < response.sentences.length && mark("dot answer-part", "answer"));
  }

  drawColumns() {
    const series = seriesOf(this.response);
    fill(this.columns, series.length > 0 && [
      make("span"),
      series.map((name) => make("span", { class: "name", "data-short": SHORT_NAMES[name] }, make("span", {}, name))),
      make("span", { class: "meaning" }, `1: the model ${run.meaning}`),
      make("span", { class: "scale" }, [0, 0.5, 1].map(chip)),
      make("button", { click: () => this.toggle("chart") }, this.hiddenSeries.has("chart") ? "Show chart" : "Hide chart"),
    ]);
  }

  drawText() {
    fill(this.text, transcriptRows(this.prompt, this.response, searchPattern(address.q)));
  }

  drawChart() {
    const { response, steps } = this;
    this.width = this.frame.clientWidth;
    if (!response || !this.width) return;
    this.chart = drawChart({
      response, steps, hidden: this.hiddenSeries, width: this.width,
      others: this.others,
      height: Math.round(clamp(Math.min(innerHeight * 0.25, this.width * 0.4), 140, 260)),
    });
    fill(this.canvas, this.chart.svg);
    this.placeCursor();
  }

  placeCursor() {
    if (this.chart) this.cursor.style.left = `${this.chart.x(this.step ?? 0)}px`;
  }

  numbersAt(step) {
    const { response } = this;
    const numbers = seriesOf(response).filter((name) => response[name][step] !== null).map((name) => {
      const [low, high] = name === "measured" ? [response.low[step], response.high[step]] : [];
      const bounds = low === high ? "" : ` (95% interval ${fixed(low)} to ${fixed(high)})`;
      return `${seriesTitle(name)} ${fixed(response[name][step])}${bounds}`;
    });
    return `${step ? `After sentence ${step}` : "After the prompt"}: ${numbers.join(", ") || "not measured"}`;
  }

  drawSelection() {
    const { step, response: { answers = [], sentences } } = this;
    const share = ({ answer, shares }, place) => make("span", { class: "share" },
      make("i", { class: "dot", style: `background:${answerColour(answers, place)}` }),
      make("bdi", {}, answer ?? "other"), shares[step] !== null && `: ${Math.round(100 * shares[step])}%`);
    fill(this.reading,
      make("span", {}, this.numbersAt(step)),
      answers.length > 0 && make("span", { class: "shares" }, "The rollouts' answers", answers.map(share)));
    this.placeCursor();
    this.frame.ariaValueMax = sentences.length;
    this.frame.ariaValueNow = step;
    this.frame.ariaValueText = `${this.numbersAt(step)}. ${sentences[step - 1] ?? ""}`;
    this.text.querySelector(".selected")?.classList.remove("selected");
    this.row(step).classList.add("selected");
  }

  row(step) {
    return this.text.querySelector(`[data-step="${step}"]`);
  }

  scrollToSelection() {
    const [{ text }, row] = [this, this.row(this.step)];
    const bottom = row.offsetTop + row.offsetHeight;
    if (row.offsetTop >= text.scrollTop && bottom <= text.scrollTop + text.clientHeight) return;
    text.scrollTop = this.step && row.offsetTop - Math.max(0, text.clientHeight - row.offsetHeight) / 2;
  }

  stepUnder({ clientX }) {
    return this.chart.stepAt(clientX - this.frame.getBoundingClientRect().left);
  }

  /** The pointer only previews. A click or a key selects. */
  preview(step, withTip = false) {
    this.ghost.hidden = step === null || !this.chart;
    this.tip.hidden = !withTip;
    if (this.ghost.hidden) return;
    const x = this.chart.x(step);
    this.ghost.style.left = `${x}px`;
    if (!withTip) return;
    fill(this.tip, make("b", {}, this.numbersAt(step)), make("span", { class: "clip" }, this.response.sentences[step - 1]?.trim()));
    this.tip.style.left = `${clamp(x - this.tip.offsetWidth / 2, 0, this.width - this.tip.offsetWidth)}px`;
  }

  clickText({ target }) {
    const row = target.closest(".row");
    if (row && !target.closest("details") && getSelection().isCollapsed) this.select(Number(row.dataset.step));
  }
}

const panes = [new Pane(""), new Pane("2")];
